// Stands in for the CUDA back end in a build without it.

#include <encore/core/device.h>
#include <encore/core/error.h>

namespace encore {

bool cuda_is_built() { return false; }
int cuda_device_count() { return 0; }

Device cuda(int index) {
  fail("cuda:", index, " is not available: encore was built without CUDA; use the cpu device, or ",
       "build again with nvcc on the PATH");
}

}  // namespace encore
