#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

#include <encore/tests/cuda_stand_ins/memory.h>
#include <encore/tests/cuda_stand_ins/runtime.h>

namespace encore::cuda_host {
namespace {

constexpr size_t alignment = 256, huge_page = size_t{2} << 20;

size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }
/// Leaves a gap after each allocation for an overrun to land in.
size_t footprint(size_t bytes) { return round_up(bytes, alignment) + alignment; }

}  // namespace

Memory::Memory() {
  void* mapping = mmap(nullptr, memory_bytes + huge_page, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();  // NOLINT(performance-no-int-to-ptr)
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  memory_start = round_up(address, huge_page);
  start_ = static_cast<char*>(mapping) + (memory_start - address);
  madvise(start_, memory_bytes, MADV_HUGEPAGE);  // opening and closing cost time for each page
}

void* Memory::allocate(size_t bytes, int device) {
  if (bytes > memory_bytes) return nullptr;
  const size_t size = footprint(bytes);
  const auto gap =
      std::find_if(free_.begin(), free_.end(), [&](auto entry) { return entry.second >= size; });
  if (gap == free_.end()) return nullptr;
  const auto [offset, available] = *gap;
  free_.erase(gap);
  if (available > size) free_.emplace(offset + size, available - size);

  const size_t extent = std::max(extent_, round_up(offset + size, huge_page));
  ASAN_POISON_MEMORY_REGION(start_ + extent_, extent - extent_);
  extent_ = extent;
  char* pointer = start_ + offset;
  ASAN_UNPOISON_MEMORY_REGION(pointer, bytes);
  live_.emplace(pointer, Allocation{bytes, device});
  if (!pretence.skips_work) fresh_.push_back(pointer);
  return pointer;
}

bool Memory::release(void* pointer) {
  const auto allocation = live_.find(static_cast<char*>(pointer));
  if (allocation == live_.end()) return false;
  const size_t size = footprint(allocation->second.bytes);
  const auto gap = free_.emplace(allocation->first - start_, size).first;
  ASAN_POISON_MEMORY_REGION(pointer, size);
  live_.erase(allocation);
  std::erase(fresh_, pointer);

  const auto join_next = [&](auto left) {
    const auto right = std::next(left);
    if (right == free_.end() || left->first + left->second != right->first) return;
    left->second += right->second;
    free_.erase(right);
  };
  join_next(gap);
  if (gap != free_.begin()) join_next(std::prev(gap));
  return true;
}

bool Memory::holds(const void* pointer, size_t bytes, int device) const {
  const auto after = live_.upper_bound(static_cast<const char*>(pointer));
  if (after == live_.begin() || !is_device_address(pointer)) return false;
  const auto& [start, allocation] = *std::prev(after);
  const auto offset = static_cast<size_t>(static_cast<const char*>(pointer) - start);
  return allocation.device == device && offset + bytes <= allocation.bytes;
}

std::span<const char> Memory::around(const void* pointer) const {
  const auto after = live_.upper_bound(static_cast<const char*>(pointer));
  if (after == live_.begin()) return {};
  const auto& [start, allocation] = *std::prev(after);
  if (pointer >= start + allocation.bytes) return {};
  return {start, allocation.bytes};
}

size_t Memory::live_bytes() const {
  size_t total = 0;
  for (const auto& [start, allocation] : live_) total += allocation.bytes;
  return total;
}

void Memory::open() {
  if (mprotect(start_, extent_, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  for (char* pointer : fresh_) std::memset(pointer, 0xFF, live_.at(pointer).bytes);
  fresh_.clear();
}

void Memory::close() { mprotect(start_, extent_, PROT_NONE); }

}  // namespace encore::cuda_host
