// The real cuDNN plans our descriptors for GPUs that are only described to it.

#include <fstream>
#include <map>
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

/// Plans all three results in each dtype on both GPUs. Returns the cases that are left to products.
std::vector<std::string> plan_all(ConvProblem problem, bool is_aligned = true) {
  static const auto* const properties = new std::array{describe(a100), describe(h100)};
  std::vector<std::string> left;
  for (size_t gpu = 0; gpu < 2; ++gpu) {
    for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
      for (const auto& [result, name] : {std::pair{ConvResult::y, "y"},
                                         {ConvResult::x, "dx"},
                                         {ConvResult::weight, "dweight"}}) {
        problem.result = result;
        problem.dtype = dtype;
        problem.alignment = is_aligned ? 16 : size_of(dtype);
        if (plan_conv(problem, naming(properties->at(gpu)))) continue;
        left.push_back(message(name, " of ", problem.time.taps, " taps in ", dtype, " on ",
                               gpu == 0 ? a100.name : h100.name));
      }
    }
  }
  return left;
}

/// Those that go to cuDNN, in a forward pass.
std::set<ConvProblem> convolutions_of(const nlohmann::json& workload) {
  static auto* const backend = new ConvRecorder;
  backend->problems.clear();
  const DefaultDevice there(backend->device());
  const auto model = nn::make_model(nn::Config::read(
      data_path("bench/workloads") / workload.at("model").get<std::string>() / "config.json"));
  (*model)(model->random_input(workload.at("batch"), workload.at("length"), 0));
  std::erase_if(backend->problems, std::mem_fn(&ConvProblem::is_depthwise));
  return backend->problems;
}

TEST_CASE("cuda libraries: cuDNN plans every convolution of the workloads, at their sizes") {
  const std::map<std::string, size_t> counts{
      {"wav2vec2-base", 8}, {"sew-d-tiny", 14}, {"conformer-small", 5}};
  const auto workloads = nlohmann::json::parse(std::ifstream(data_path("bench/workloads.json")));
  for (const auto& entry : workloads.items()) {
    if (entry.value().at("unit") == "tokens") continue;
    INFO(entry.key());
    const std::set<ConvProblem> problems = convolutions_of(entry.value());
    CHECK(problems.size() == counts.at(entry.value().at("model")));
    for (const ConvProblem& problem : problems) {
      // There, cuDNN 9.19 lacks some engines on tensor cores for wav2vec2's positional convolution.
      for (const std::string& left : plan_all(problem))
        CHECK_MESSAGE(std::regex_match(left, std::regex("(y|dx) of 128 taps in .* on H100")), left);
    }
  }
}

TEST_CASE("cuda libraries: cuDNN plans causal, cropped and unaligned convolutions") {
  const auto layer = [](int64_t in, int64_t out, int64_t groups, ConvAxis time, ConvAxis width) {
    return ConvProblem{{}, {}, 8, in, out, groups, time, width, 0};
  };
  CHECK_NOTHROW(plan_all(layer(256, 256, 1, {499, 499, 31, 1, 30}, {})));
  CHECK(plan_all(layer(256, 256, 1, {499, 400, 3}, {})).empty());
  CHECK(plan_all(layer(3, 5, 1, {11, 6, 3, 2, 1}, {}), false).empty());
  CHECK(plan_all(layer(4, 6, 2, {20, 5, 3, 2, 5, 2}, {9, 2, 2, 3, 1}), false).empty());
}

TEST_CASE("cuda libraries: cuDNN's refusal is an error") {
  const CudnnDescriptor properties = describe(a100);
  const ConvProblem too_long{ConvResult::y, DType::f32, 1, 4, 4, 1, {10, 9, 3}, {}, 16};
  const std::string error = error_of([&] { plan_conv(too_long, naming(properties)); });
  CHECK_MESSAGE(error.starts_with("conv: cuDNN: CUDNN_STATUS_BAD_PARAM"), error);
}

}  // namespace
}  // namespace encore::test
