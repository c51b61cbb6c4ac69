#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace encore::cuda_host {

/// Shared by all devices.
constexpr size_t memory_bytes = size_t{16} << 30;
inline uintptr_t memory_start = 0;

inline bool is_device_address(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) - memory_start < memory_bytes;
}

/// Device memory: one mapping, which faults on any access while it is not open. Under
/// AddressSanitizer all but the exact bytes of live allocations is poisoned too.
class Memory {
 public:
  Memory();

  /// Aligned to 256 bytes, and all 0xFF, which is NaN in every float type. Null if there is no
  /// room.
  void* allocate(size_t bytes, int device);
  /// False unless `pointer` is a live allocation.
  bool release(void* pointer);
  /// Whether the bytes lie within one live allocation of `device`.
  bool holds(const void* pointer, size_t bytes, int device) const;
  /// The live allocation that holds the address, or nothing.
  std::span<const char> around(const void* pointer) const;

  size_t live_bytes() const;

  void open();
  void close();

 private:
  struct Allocation {
    size_t bytes;
    int device;
  };

  char* start_;
  /// How much has ever been used. Only this much is opened.
  size_t extent_ = 0;
  std::map<const char*, Allocation> live_;
  /// Sizes by offset.
  std::map<size_t, size_t> free_{{0, memory_bytes}};
  /// Allocations to fill at the next opening.
  std::vector<char*> fresh_;
};

}  // namespace encore::cuda_host
