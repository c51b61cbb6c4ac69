#include <cstdlib>
#include <cstring>

#include <encore/core/error.h>
#include <encore/ops/cpu/host_backend.h>
#include <encore/ops/cpu/scratch.h>

namespace encore::internal {

HostBackend::HostBackend(const char* instruction_set)
    : Backend(Device::Kind::cpu, "cpu"), instruction_set_(instruction_set) {}

std::string HostBackend::description() const {
  return message("CPU, ", instruction_set_, " kernels");
}

// Only what the block cache does not serve. No kernel's result depends on alignment.
void* HostBackend::allocate(int64_t bytes) { return std::malloc(bytes); }
void HostBackend::release(void* pointer, int64_t /*bytes*/) { std::free(pointer); }

void HostBackend::upload(void* device, const void* host, int64_t bytes) {
  std::memcpy(device, host, bytes);
}

void HostBackend::download(void* host, const void* device, int64_t bytes) {
  std::memcpy(host, device, bytes);
}

void HostBackend::synchronize() {}
int64_t HostBackend::scratch_bytes() const { return ScratchBlock::total_bytes(); }

}  // namespace encore::internal
