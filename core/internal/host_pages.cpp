#include <sys/mman.h>

#include <encore/core/internal/host_pages.h>

namespace encore::internal {
namespace {

bool has_failed(void* result) { return result == MAP_FAILED; }  // NOLINT(performance-no-int-to-ptr)

}  // namespace

char* map_pages(int64_t bytes) {
  void* mapped =
      mmap(nullptr, bytes + host_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (has_failed(mapped)) return nullptr;
  const auto before = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(mapped) % host_page);
  char* pages = static_cast<char*>(mapped) + before;
  if (before > 0) munmap(mapped, before);
  munmap(pages + bytes, host_page - before);
  madvise(pages, bytes, MADV_HUGEPAGE);
  return pages;
}

void unmap_pages(char* pages, int64_t bytes) { munmap(pages, bytes); }

bool move_pages(char* from, char* to, int64_t bytes) {
  // One at a time, since a call cannot span pages that were moved before. Where the system will not
  // move one, `to` keeps its own.
  for (int64_t at = 0; at < bytes; at += host_page) {
    if (has_failed(
            mremap(from + at, host_page, host_page, MREMAP_MAYMOVE | MREMAP_FIXED, to + at))) {
      munmap(from + at, bytes - at);
      return madvise(to + at, host_page, MADV_NORMAL) == 0;
    }
  }
  return true;
}

}  // namespace encore::internal
