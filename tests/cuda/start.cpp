// What a CUDA build does before it has a GPU to work on.

#include <cublasLt.h>

#include <encore/core/device.h>
#include <encore/cuda/libraries/shared_library.h>
#include <encore/tests/support/support.h>

namespace encore::test {
namespace {

using internal::gpu::SharedLibrary;

TEST_CASE("cuda libraries: a device that is not there is an error with a reason") {
  CHECK(cuda_is_built());
  const int count = cuda_device_count();
  CHECK_ERROR(cuda(count), message("cuda:", count, " is not available: "));
  CHECK(parse_device("auto").kind() == (count > 0 ? Device::Kind::cuda : Device::Kind::cpu));
}

TEST_CASE("cuda libraries: a missing library or function is an error that names it") {
  CHECK_ERROR(SharedLibrary("libencore-missing.so.1"), "cannot load libencore-missing.so.1");
  const SharedLibrary cublas(message("libcublasLt.so.", CUBLAS_VER_MAJOR));
  CHECK(cublas.symbol("cublasLtMatmul") != nullptr);
  CHECK_ERROR(cublas.symbol("cublasLtMissing"), "lacks cublasLtMissing");
}

}  // namespace
}  // namespace encore::test
