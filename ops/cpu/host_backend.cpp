#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include <encore/core/error.h>
#include <encore/ops/cpu/host_backend.h>
#include <encore/ops/cpu/scratch.h>

namespace encore::internal {
namespace {

constexpr int64_t huge_page = int64_t{2} << 20;

/// The block cache's segments are mapped directly, so that releasing one really returns it.
bool is_mapped(int64_t bytes) { return bytes >= 16 * huge_page && bytes % huge_page == 0; }

}  // namespace

HostBackend::HostBackend(const char* instruction_set)
    : Backend(Device::Kind::cpu, "cpu"), instruction_set_(instruction_set) {}

std::string HostBackend::description() const {
  return message("CPU, ", instruction_set_, " kernels");
}

void* HostBackend::allocate(int64_t bytes) {
  if (!is_mapped(bytes)) return std::malloc(bytes);  // no kernel's result depends on alignment
  void* pointer = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pointer == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr)
  madvise(pointer, bytes, MADV_HUGEPAGE);
  return pointer;
}

void HostBackend::release(void* pointer, int64_t bytes) {
  if (is_mapped(bytes)) {
    munmap(pointer, bytes);
  } else {
    std::free(pointer);
  }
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
