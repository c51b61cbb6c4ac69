#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <encore/core/internal/offload/store.h>
#include <encore/core/internal/task_lock.h>
#include <encore/core/internal/tensor_data.h>

// Offloading works on storages, beneath the tape. A kernel reaches a storage only through a `View`,
// which holds a *lease* on it. A storage without a lease may be *out*: in the `Store`, and not in
// the ledger. Every choice is made by the thread that runs ops, from the order of uses alone and
// never from how far a transfer has come. So a dry run makes the same choices.

namespace encore::internal {

class Reclaimer;

/// Guards all offloading. A budget's pool is locked before it, and never while it is held.
class OffloadLock {
 public:
  OffloadLock();

 private:
  TaskLock tasks_;  // observers are called under it
  std::lock_guard<std::recursive_mutex> lock_;
};

/// Where a storage that may move is. The storage owns it, and each other owner is a lease.
struct Residence {
  std::shared_ptr<Offloader> offloader;
  Storage& storage;
  /// Its range in the store, once it has one.
  std::optional<int64_t> offset{};
  bool is_out = false;
  /// The store lacks its present bytes.
  bool is_dirty = true;
  /// The latest read or write, if nothing has waited for it.
  Store::Transfer transfer{};
  bool is_arriving = false;

  int64_t last_use = 0;
  /// Its places in `Offloader::planned_`, in rising order.
  std::vector<int64_t> planned{};
  /// When a plan that follows uses last saw it used.
  int64_t followed_at = 0;
  /// Its key in `Offloader::leaving_order_`, unless it is out.
  std::optional<int64_t> rank{};

  /// Set if it is a piece of another storage, whose range it shares.
  std::shared_ptr<Storage> whole{};
};

/// Chooses which of a device's storages are out, and moves them. What has no planned use leaves
/// first, the least recently used before the rest, and then what is planned furthest ahead.
///
/// The static functions take the `OffloadLock`; the others need it.
class Offloader : public std::enable_shared_from_this<Offloader> {
 public:
  Offloader(Backend& backend, const std::filesystem::path& folder, double flops_per_byte);

  /// The one in force, or null.
  static Offloader* of(Device device) { return backend_of(device).allocator().offloader; }

  /// Brings a storage in, and keeps it there while the result lives.
  static std::shared_ptr<const void> lease(Storage& storage, Access access);
  /// Copies bytes to the host from wherever they are. It is no use of the storage, so saving a
  /// model or printing a tensor changes no later choice.
  static void download(Storage& storage, int64_t first, void* host, int64_t bytes);
  /// For the storage's destructor. True if its bytes were in memory.
  static bool forget(Storage& storage) noexcept;
  /// Frees something for an allocation: a value that `budget` can rebuild for less than a move
  /// would cost, or else a storage that can move. False if there is neither.
  static bool make_room(Device device, Reclaimer* budget, int64_t short_by);

  Backend& backend() const { return backend_; }
  Store& store() { return store_; }
  /// The lower of the limit and this thread's budget.
  int64_t ceiling() const;
  bool is_small(int64_t bytes) const;
  /// Too much to bring in ahead of time, or beside the others of its size that an update needs.
  bool is_large(int64_t bytes) const;

  /// Null unless the storage is one of this offloader's.
  Residence* find(const Storage& storage) const;
  /// Null if the storage is small or leased.
  Residence* send_out(Storage& storage);
  /// The next in the order of leaving. False if all are leased.
  bool evict_one();
  /// A new storage that is out, with the bytes at `offset` in the store.
  std::shared_ptr<Storage> make_out(int64_t bytes, int64_t offset, std::shared_ptr<Storage> whole);
  /// It has no use in sight, so it leaves before all others.
  void set_aside(Residence& residence);
  /// These come in, in order, while there is room to spare. It replaces the last such list.
  void wish_for(std::deque<std::weak_ptr<Residence>> wishes) { wishes_ = std::move(wishes); }
  static const std::shared_ptr<Residence>& owner_of(const Residence& residence) {
    return residence.storage.residence_;
  }

 private:
  friend class Plan;

  Residence& enrol(Storage& storage);
  void withdraw(Residence& residence) noexcept;
  void update_rank(Residence& residence);
  void note_use(Residence& residence);
  bool is_recent(const Residence& residence) const;
  int64_t spare_bytes() const;

  void plan(Residence& residence, int64_t place);
  void unplan(int64_t first, int64_t end, bool as_used = false);

  void start_writing(Residence& residence);
  void start_reading(Residence& residence, void* memory);
  void evict(Residence& residence);

  /// Starts the transfers that later ops would otherwise wait for.
  void look_ahead();
  void write_behind(int64_t room);
  void read_ahead(int64_t window);
  bool prefetch(Residence& wanted);

  Backend& backend_;
  Store store_;
  /// In FLOPs for each byte that goes out and comes back.
  double price_of_move_;
  /// Counts uses.
  int64_t clock_ = 0;
  /// The storages that are in, the first to leave first.
  std::map<int64_t, Residence*> leaving_order_;
  /// The uses that plans expect, the soonest first.
  std::map<int64_t, Residence*> planned_;
  int64_t plans_ = 0;
  /// Of a plan that follows uses: its range of places, and the place that was used last.
  struct {
    int64_t first = 0, end = 0, latest = 0;
  } followed_;
  std::deque<std::weak_ptr<Residence>> wishes_;
};

}  // namespace encore::internal
