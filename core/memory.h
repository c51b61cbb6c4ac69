#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <encore/core/device.h>

namespace encore {

/// A device's ledger. Tensor bytes are the bytes asked for, with each storage counted once.
struct MemoryStats {
  int64_t live_bytes = 0;
  /// The most that was live since `reset_peak_memory`.
  int64_t peak_bytes = 0;
  /// The part of the live bytes that is autocast's copies of weights.
  int64_t weight_cast_bytes = 0;
  /// Taken from the system for tensors, the cache included.
  int64_t reserved_bytes = 0;
  /// The kernels' own working space, which is outside the ledger and the limit.
  int64_t scratch_bytes = 0;
  /// Storages made so far.
  int64_t allocations = 0;
};

MemoryStats memory_stats(Device device);
void reset_peak_memory(Device device);
/// Gives the cached blocks that no tensor uses back to the system.
void release_cached_memory(Device device);

/// An allocation that would take live bytes past `bytes` throws `OutOfMemory`. Returns the old
/// limit.
std::optional<int64_t> set_memory_limit(Device device, std::optional<int64_t> bytes);
std::optional<int64_t> memory_limit(Device device);

/// Sets a device's limit for a scope. The limit holds for all threads.
class MemoryLimit {
 public:
  [[nodiscard]] MemoryLimit(Device device, std::optional<int64_t> bytes)
      : device_(device), previous_(set_memory_limit(device, bytes)) {}
  ~MemoryLimit();
  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;

 private:
  Device device_;
  std::optional<int64_t> previous_;
};

/// Reads `900000000`, `900MB` or `1.5GiB`.
int64_t parse_bytes(std::string_view text);

}  // namespace encore
