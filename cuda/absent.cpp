// Stands in for the CUDA back end in a build without it.

#include <encore/core/device.h>
#include <encore/core/error.h>
#include <encore/core/internal/device_sums.h>

namespace encore {

bool cuda_is_built() { return false; }
int cuda_device_count() { return 0; }

Device cuda(int index) {
  fail("cuda:", index, " is not available: encore was built without CUDA; use the cpu device, or ",
       "build again with nvcc on the PATH");
}

Device internal::cuda_or_cpu(int) { return cpu(); }

std::string internal::new_nccl_group() { fail("NCCL needs a build with CUDA"); }
std::string internal::nccl_device_id(Backend&) { return new_nccl_group(); }

std::unique_ptr<internal::DeviceSums> internal::join_nccl_group(Backend&, const std::string&, int,
                                                                int) {
  new_nccl_group();
  return nullptr;
}

}  // namespace encore
