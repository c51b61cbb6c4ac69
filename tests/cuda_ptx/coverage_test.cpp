// Every kernel must run as nvcc's PTX, in each of its instantiations.

#include <encore/tests/cuda_host/parity.h>
#include <encore/tests/cuda_ptx/device.h>

namespace encore::test {
namespace {

using namespace internal;

// Each formula has a kernel of its own, which the ops' small cases do not all reach.
TEST_CASE("cuda kernels: every formula on whole packs") {
#define ENCORE_ROW(name, operands, ...) std::pair{Formula::name, operands},
  for (const auto& row : {ENCORE_FORMULAS(ENCORE_ROW)}) {
    INFO("formula ", static_cast<int>(row.first));
    check_against_cpu(DType::f32, [&](Trial& on) {
      // Some formulas take another kernel for a single row.
      for (const Shape& shape : {Shape{512}, {8, 64}}) {
        MapArgs args{row.first, DType::f32, {}, on.output(shape, DType::f32)};
        for (int k = 0; k < row.second; ++k) {
          // Quarters, so that there are ties and zeros.
          std::vector<float> values = on.noise(shape.numel());
          for (float& value : values) value = std::round(4 * value) / 4;
          args.operands.at(k).view = on.input(values, shape, DType::f32);
        }
        on->map(args);
      }
    });
  }
#undef ENCORE_ROW
}

TEST_CASE("every kernel has run" * doctest::test_suite("last")) {
  cuda().synchronize();
  const std::vector<cuda_ptx::RegisteredKernel> kernels = cuda_ptx::registered_kernels();
  REQUIRE(!kernels.empty());
  MESSAGE(kernels.size(), " kernels");
  for (const cuda_ptx::RegisteredKernel& entry : kernels)
    CHECK_MESSAGE((entry.kernel != nullptr && entry.kernel->launches > 0), entry.name);
}

}  // namespace
}  // namespace encore::test
