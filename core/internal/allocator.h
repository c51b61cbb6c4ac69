#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include <encore/core/memory.h>

namespace encore::internal {

class Backend;
class Offloader;

/// One device's ledger and limit, over its block cache. Thread-safe.
///
/// The cache would hide overruns from sanitizers, so with `ENCORE_NO_CACHE=1` in the environment,
/// and in builds with AddressSanitizer, each storage is an allocation of its exact size.
class Allocator {
 public:
  explicit Allocator(Backend& backend);
  ~Allocator();
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;

  /// Null for zero bytes and on `meta()`. Throws `OutOfMemory`.
  void* allocate(int64_t bytes);
  /// The same if there is room as things are, whatever the budget. False if not.
  bool try_allocate(int64_t bytes, void*& pointer);
  void release(void* pointer, int64_t bytes);

  /// For a back end that holds a call back, until its `synchronize` at the latest. Storages with
  /// these addresses in them leave the ledger as usual, but their memory is not used again until
  /// `free_retained`.
  void retain(std::span<const void* const> addresses);
  void free_retained();

  /// Negative when such a storage goes.
  void add_weight_cast_bytes(int64_t bytes);

  MemoryStats stats() const;
  void reset_peak();
  void release_cache();
  std::optional<int64_t> limit() const;
  std::optional<int64_t> set_limit(std::optional<int64_t> bytes);

  /// Null unless an `Offloading` is in force. It is asked for room before an allocation fails.
  std::atomic<Offloader*> offloader{nullptr};

 private:
  struct State;
  enum class Source { backend, small_blocks, cache };
  Source source_of(int64_t bytes) const;
  void* take(int64_t bytes);
  bool enter(int64_t bytes, void*& pointer);
  void give_back(void* pointer, int64_t bytes);

  Backend& backend_;
  std::unique_ptr<State> state_;
};

}  // namespace encore::internal
