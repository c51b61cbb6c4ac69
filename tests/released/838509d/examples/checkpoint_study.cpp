// Compares the checkpoint policies on a model of your own. The model never calls `checkpoint`: the
// policy is a scope around it, and finds the layers through `nn::List`.

#include <cstdio>
#include <set>

#include <encore/encore.h>

using namespace encore;

constexpr int64_t width = 128;

struct Block : nn::Module {
  nn::Linear up{this, "up", width, 4 * width}, down{this, "down", 4 * width, width};
  nn::LayerNorm norm{this, "norm", width};
  nn::Dropout dropout{this, "dropout", 0.1};

  Tensor operator()(const Tensor& x) const { return norm(x + down(dropout(gelu(up(x))))); }
};

struct Stack : nn::Module {
  nn::List<Block> blocks{this, "blocks", 16};

  Tensor operator()(Tensor x) const {
    for (const Block& block : blocks) x = block(x);
    return x;
  }
};

int main() try {
  Stack model;
  const Tensor x = randn({4, 256, width});
  const auto loss = [&] { return mse_loss(model(x), x); };

  std::set<std::string> digests;
  std::printf("policy   saved MB   peak MB   redone   seconds\n");
  for (const Policy policy : {Policy::none, Policy::cheap, Policy::layers, Policy::sqrt}) {
    // In a training loop, write `Checkpointing scope(policy);` before the forward pass.
    const nn::StudyResult result = nn::study(model, loss, {.policy = policy, .steps = 1});
    std::printf("%-6s %10.1f %9.1f %7.0f%% %9.3f\n", to_string(policy).c_str(),
                double(result.saved_bytes) / 1e6, double(result.peak_bytes) / 1e6,
                100 * double(result.recomputed_flops) / double(result.forward_flops),
                *result.step_seconds);
    digests.insert(*result.gradient_digest);
  }
  std::printf("the gradients are %s\n",
              digests.size() == 1 ? "the same, bit for bit" : "DIFFERENT");
  return digests.size() == 1 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
