// What a training step of the benchmarks' workloads asks of a GPU, at their full sizes. Nothing
// runs.

#include <fstream>

#include <encore/nn/encore.h>
#include <encore/tests/cuda_host/pretending.h>
#include <encore/tests/cuda_host/tracer.h>
#include <encore/tests/support/support.h>
#include <nlohmann/json.hpp>

namespace encore::test {
namespace {

std::unique_ptr<nn::Model> model_named(const std::string& name) {
  return nn::make_model(nn::Config::read(data_path("bench/workloads") / name / "config.json"));
}

/// Of forward and backward in bf16, with no layer skipped.
Tracer::Cost cost_of_a_step(const std::string& name) {
  static auto* const tracer = new Tracer;
  const Pretending idle({.skips_work = true});
  const auto workload =
      nlohmann::json::parse(std::ifstream(data_path("bench/workloads.json"))).at(name);
  {
    const DefaultDevice there(tracer->device());
    const auto model = model_named(workload.at("model"));
    for (const std::string part : workload.at("frozen")) model->freeze(part);
    const nn::ModelInput input = model->random_input(workload.at("batch"), workload.at("length"),
                                                     workload.value("target_length", 0));
    tracer->synchronize();
    tracer->costs.clear();
    backward([&] {
      const Autocast bf16(DType::bf16);
      return (*model)(input).loss;
    }());
    tracer->synchronize();
  }
  Tracer::Cost total;
  std::string table;
  for (const auto& [kernel, cost] : tracer->costs) {
    total.launches += cost.launches;
    total.bytes += cost.bytes;
    table += message("\n", kernel, ": ", cost.launches, " launches, ", cost.bytes / 1000000, " MB");
  }
  MESSAGE(name, ": ", total.launches, " launches, ", total.bytes / 1000000, " MB", table);
  release_cached_memory(tracer->device());
  return total;
}

TEST_CASE("cuda workloads: a step's launches, and the bytes that it moves outside products") {
  struct Most {
    const char* workload;
    int64_t launches;
    double bytes;
  };
  for (const auto& [workload, launches, bytes] : {Most{"wav2vec2-base-gpu", 795, 16.8e9},
                                                  {"deberta-base-gpu", 640, 16.3e9},
                                                  {"t5-small-gpu", 475, 8e9}}) {
    const std::string shown = workload;
    CAPTURE(shown);
    const Tracer::Cost cost = cost_of_a_step(workload);
    CHECK(cost.launches <= launches);
    CHECK(cost.bytes <= bytes);
  }
}

}  // namespace
}  // namespace encore::test
