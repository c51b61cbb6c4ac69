// Watches a step with an observer, and tries a keep-or-drop rule of its own: keep a value if
// rebuilding it would cost more than so many FLOPs for each of its bytes.

#include <iostream>
#include <map>

#include <encore/encore.h>

using namespace encore;

/// Adds up what is replayed, by the last part of each module's name.
struct ReplayCounter : Observer {
  void on_end(const OpInfo& op, int64_t flops) override {
    if (op.phase != Phase::replay || flops == 0) return;
    by_module[std::string(op.module.substr(op.module.rfind('.') + 1))] += flops;
  }

  std::map<std::string, int64_t> by_module;
};

int main() {
  // On meta() nothing is computed, so a full-size model takes milliseconds.
  const auto model = nn::make_model(*nn::builtin_config("deberta-base"), {.device = meta()});
  const nn::ModelInput input = model->random_input(16, 512, 0);

  for (const int64_t flops_per_byte : {0, 500, 1000}) {
    ReplayCounter counter;
    reset_peak_memory(meta());
    {
      const Observing watch(counter, [=](const ValueInfo& value) {
        return value.flops > flops_per_byte * value.bytes;
      });
      backward((*model)(input).loss);
    }
    model->zero_grad();
    std::cout << "keeping above " << flops_per_byte << " FLOPs a byte: a peak of "
              << memory_stats(meta()).peak_bytes / 1'000'000 << " MB\n";
    for (const auto& [module, flops] : counter.by_module)
      std::cout << "  redoes " << flops / 1'000'000'000 << " GFLOP in " << module << "\n";
  }
}
