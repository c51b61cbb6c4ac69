// The real cuDNN plans our descriptors for GPUs that are only described to it.

#include <encore/cuda/libraries/conv_plan.h>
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

struct Layer {
  int64_t in_channels, out_channels, groups;
  ConvAxis time, width{};
  bool aligned = true;
  /// Where cuDNN 9.19 has no engine on an H100's tensor cores for one of the three results.
  bool may_use_products = false;
};

void check_plans(int64_t batch, const std::vector<Layer>& layers) {
  for (const Gpu& gpu : {a100, h100}) {
    const CudnnDescriptor properties = describe(gpu);
    for (const Layer& x : layers) {
      for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
        for (const ConvResult result : {ConvResult::y, ConvResult::x, ConvResult::weight}) {
          INFO(message(gpu.name, ", ", x.time.size, " frames, ", x.groups, " groups, ", dtype,
                       ", result ", static_cast<int>(result)));
          const int64_t alignment = x.aligned ? 16 : size_of(dtype);
          const ConvProblem problem{result,   dtype,  batch,   x.in_channels, x.out_channels,
                                    x.groups, x.time, x.width, alignment};
          const bool has_plan = plan_conv(problem, naming(properties)).has_value();
          CHECK((has_plan || (is_half(dtype) && x.may_use_products)));
        }
      }
    }
  }
}

TEST_CASE("cuda libraries: cuDNN plans wav2vec2-base for ten seconds of speech") {
  check_plans(8, {{1, 512, 1, {160000, 31999, 10, 5}},
                  {512, 512, 1, {31999, 15999, 3, 2}},
                  {512, 512, 1, {15999, 7999, 3, 2}},
                  {512, 512, 1, {7999, 3999, 3, 2}},
                  {512, 512, 1, {3999, 1999, 3, 2}},
                  {512, 512, 1, {1999, 999, 2, 2}},
                  {512, 512, 1, {999, 499, 2, 2}},
                  {768, 768, 16, {499, 499, 128, 1, 64}, {}, true, true}});
}

TEST_CASE("cuda libraries: cuDNN plans sew-d-tiny for ten seconds of speech") {
  check_plans(4, {{1, 64, 1, {160000, 31999, 10, 5}},
                  {64, 128, 1, {31999, 15999, 3, 2}},
                  {128, 128, 1, {15999, 15999, 1}},
                  {128, 128, 1, {15999, 7999, 3, 2}},
                  {128, 256, 1, {7999, 3999, 3, 2}},
                  {256, 256, 1, {3999, 3999, 1}},
                  {256, 256, 1, {3999, 1999, 3, 2}},
                  {256, 512, 1, {1999, 999, 2, 2}},
                  {512, 512, 1, {999, 999, 1}},
                  {512, 512, 1, {999, 499, 2, 2}},
                  {384, 384, 16, {499, 250, 31, 2, 15}}});
}

TEST_CASE("cuda libraries: cuDNN plans conformer-small for ten seconds of speech") {
  check_plans(4, {{1, 176, 1, {1000, 500, 3, 2, 1}, {80, 40, 3, 2, 1}},
                  {176, 176, 1, {500, 250, 3, 2, 1}, {40, 20, 3, 2, 1}},
                  {176, 176, 1, {250, 250, 1}, {20, 20, 1}},
                  {176, 352, 1, {250, 250, 1}},
                  {176, 176, 1, {250, 250, 1}}});
}

TEST_CASE("cuda libraries: cuDNN plans causal, cropped and unaligned convolutions") {
  check_plans(8, {{256, 256, 1, {499, 499, 31, 1, 30}, {}, true, true},
                  {256, 256, 1, {499, 400, 3}},
                  {3, 5, 1, {11, 6, 3, 2, 1}, {}, false},
                  {4, 6, 2, {20, 5, 3, 2, 5, 2}, {9, 2, 2, 3, 1}, false}});
}

TEST_CASE("cuda libraries: cuDNN's refusal is an error") {
  const CudnnDescriptor properties = describe(a100);
  const ConvProblem too_long{ConvResult::y, DType::f32, 1, 4, 4, 1, {10, 9, 3}, {}, 16};
  const std::string error = error_of([&] { plan_conv(too_long, naming(properties)); });
  CHECK_MESSAGE(error.starts_with("conv: cuDNN: CUDNN_STATUS_BAD_PARAM"), error);
}

}  // namespace
}  // namespace encore::test
