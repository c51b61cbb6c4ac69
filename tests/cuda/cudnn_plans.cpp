// The real cuDNN plans our descriptors for GPUs that are only described to it.

#include <regex>

#include <encore/nn/models/load.h>
#include <encore/tests/cuda/conv_recorder.h>
#include <encore/tests/support/support.h>
#include <nlohmann/json.hpp>

namespace encore::test {
namespace {

using namespace internal::gpu;

struct Gpu {
  const char* name;
  int version, multiprocessors, shared_bytes;
};

/// The keys are those that cuDNN 9 writes for a real device.
CudnnDescriptor describe(const Gpu& gpu) {
  const std::string text = nlohmann::json{
      {"deviceName", gpu.name},
      {"deviceVer", gpu.version},
      {"multiProcessorCount", gpu.multiprocessors},
      {"maxSharedMemoryPerBlockOptin", gpu.shared_bytes},
      {"maxSharedMemoryPerBlock", 49152},
      {"reservedSharedMemoryPerBlock", 1024},
      {"warpSize", 32},
      {"maxRegistersPerSM", 65536},
      {"regsPerBlock", 65536},
      {"maxCtasPerSM", 32},
      {"maxThreadsPerBlock", 1024},
      {"maxThreadsPerSM", 2048},
      {"maxBlockSize", {1024, 1024, 64}},
      {"maxGridSize", {2147483647, 65535, 65535}},
      {"totalGlobalMem", 85000000000},
      {"l2CacheSize", 52428800},
      {"smClockRateKHz", 1980000},
      {"memClockRateKHz", 2619000},
      {"supportCoopLaunch", 1},
      {"pciDeviceId", 0},
      {"isTccDriver", 0},
      {"cudaDeviceId", 0},
      {"driverVer",
       CUDART_VERSION}}.dump();
  CudnnDescriptor properties(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  properties.set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, std::ssize(text),
                 text.data());
  properties.finalize();
  return properties;
}

NameDevice naming(const CudnnDescriptor& properties) {
  return [&properties](cudnnBackendDescriptorType_t type, const CudnnDescriptor& part) {
    if (type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
      part.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, properties);
    } else if (type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
      part.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, properties);
    }
  };
}

constexpr Gpu a100{"A100", 800, 108, 166912}, h100{"H100", 900, 132, 232448};

std::optional<ConvPlan> plan_on(const CudnnDescriptor& properties, const ConvProblem& problem) {
  return plan_conv(problem, naming(properties), 0, [](const auto& step) { step(); });
}

/// Plans it on both GPUs. Returns the cases that are left to products.
std::vector<std::string> plan_on_both(const ConvProblem& problem) {
  static const auto* const properties = new std::array{describe(a100), describe(h100)};
  const std::array results{"y", "dx", "dweight"};
  std::vector<std::string> left;
  for (size_t gpu = 0; gpu < 2; ++gpu) {
    if (plan_on(properties->at(gpu), problem)) continue;
    left.push_back(message(results.at(static_cast<size_t>(problem.result)), " of ",
                           problem.time.taps, " taps over ", problem.time.out_size, " in ",
                           problem.dtype, " on ", gpu == 0 ? a100.name : h100.name));
  }
  return left;
}

TEST_CASE("cuda libraries: cuDNN plans the pieces of the workloads' convolutions") {
  const Warnings warnings;
  static auto* const backend = new ConvRecorder;
  const DefaultDevice there(backend->device());
  for (const auto& [name, length] :
       {std::pair{"wav2vec2-base", 16000}, {"sew-d-tiny", 16000}, {"conformer-small", 100}}) {
    const std::string shown = name;
    INFO(shown);
    backend->problems.clear();
    const auto model =
        nn::make_model(nn::Config::read(data_path("bench/workloads") / name / "config.json"));
    (*model)(model->random_input(1, length, 0));
    CHECK(!backend->problems.empty());
    for (ConvProblem problem : backend->problems) {
      for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
        problem.dtype = dtype;
        // There, cuDNN 9.19 lacks some engines on tensor cores for wav2vec2's positional
        // convolution.
        for (const std::string& left : plan_on_both(problem))
          CHECK_MESSAGE(std::regex_match(left, std::regex("dx of 128 taps .* on H100")), left);
      }
    }
  }
  CHECK(Warnings::all().empty());
}

TEST_CASE("cuda libraries: cuDNN plans odd channels, groups and dilations") {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    for (const ConvResult result : {ConvResult::y, ConvResult::x, ConvResult::weight}) {
      CHECK(plan_on_both({result, dtype, 3, 5, 1, {33, 16, 3, 2}, {}}).empty());
      CHECK(plan_on_both({result, dtype, 4, 6, 2, {35, 16, 3, 2, 0, 2}, {9, 4, 2, 3, 1}}).empty());
    }
  }
}

TEST_CASE("cuda libraries: cuDNN's refusal is an error") {
  const ConvProblem too_long{ConvResult::y, DType::f32, 4, 4, 1, {10, 9, 3}, {}};
  const std::string error = error_of([&] { plan_on(describe(a100), too_long); });
  CHECK_MESSAGE(error.starts_with("conv: cuDNN: CUDNN_STATUS_BAD_PARAM"), error);
}

}  // namespace
}  // namespace encore::test
