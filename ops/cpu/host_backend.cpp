#include <cstdlib>
#include <cstring>

#include <encore/core/error.h>
#include <encore/core/internal/host_pages.h>
#include <encore/ops/cpu/host_backend.h>
#include <encore/ops/cpu/scratch.h>

namespace encore::internal {

/// A sanitizer's `malloc` aborts on an impossible size, where mapping only fails.
constexpr int64_t least_mapped = int64_t{1} << 30;

HostBackend::HostBackend(const char* instruction_set)
    : Backend(Device::Kind::cpu, "cpu"), instruction_set_(instruction_set) {}

std::string HostBackend::description() const {
  return message("CPU, ", instruction_set_, " kernels");
}

// These serve what the block cache does not. No kernel's result depends on alignment.

void* HostBackend::allocate(int64_t bytes) {
  return bytes < least_mapped ? std::malloc(bytes) : map_pages(round_up(bytes, host_page));
}

void HostBackend::release(void* pointer, int64_t bytes) {
  bytes < least_mapped ? std::free(pointer)
                       : unmap_pages(static_cast<char*>(pointer), round_up(bytes, host_page));
}

void HostBackend::upload(void* device, const void* host, int64_t bytes) {
  std::memcpy(device, host, bytes);
}

void HostBackend::download(void* host, const void* device, int64_t bytes) {
  std::memcpy(host, device, bytes);
}

void HostBackend::synchronize() {}
int64_t HostBackend::scratch_bytes() const { return ScratchBlock::total_bytes(); }

}  // namespace encore::internal
