#pragma once

#include <cstdint>
#include <optional>

#include <encore/core/device.h>

// How the layers above take part in allocations. A thread's `ThreadState` points at these. No
// allocator is locked during a call.

namespace encore::internal {

class Storage;

/// A byte budget.
class Reclaimer {
 public:
  virtual ~Reclaimer() = default;
  /// The most that may be live on a device that now has `live_bytes`. Absent if it is not limited.
  virtual std::optional<int64_t> ceiling(Device device, int64_t live_bytes) const = 0;
  /// Frees something on a device that is `short_by` bytes short. False if it has nothing left, or
  /// nothing that it can rebuild for `highest_price`, in FLOPs for each byte.
  virtual bool reclaim(Device device, int64_t short_by, std::optional<double> highest_price) = 0;
  /// An allocation has brought a device that it limits to `live_bytes`.
  virtual void note_allocation(Device device, int64_t live_bytes) = 0;
};

class StorageWatcher {
 public:
  virtual ~StorageWatcher() = default;
  /// After the ledger has changed by `bytes`, which is negative when a storage goes.
  virtual void on_storage(const Storage& storage, int64_t bytes) noexcept = 0;
  /// Offloading has begun to write a storage out, or to read it back.
  virtual void on_transfer(const Storage& storage, bool is_write) noexcept = 0;
};

}  // namespace encore::internal
