#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <encore/core/error.h>
#include <encore/core/internal/allocator.h>
#include <encore/core/internal/backend.h>
#include <encore/core/internal/block_cache.h>
#include <encore/core/internal/derived.h>
#include <encore/core/internal/host_pages.h>
#include <encore/core/internal/memory_hooks.h>
#include <encore/core/internal/offload/offloader.h>
#include <encore/core/internal/small_blocks.h>
#include <encore/core/internal/thread_state.h>

namespace encore::internal {
namespace {

constexpr int64_t largest_request = int64_t{1} << 62;
constexpr int64_t smallest_cached_host_block = 16 << 10;  // below it, malloc is quicker
constexpr int64_t largest_small_block = 256;

/// Every tensor takes the ledger twice, and this needs one atomic exchange where a `std::mutex`
/// needs two. It is held for long only while the cache grows.
class SpinLock {
 public:
  void lock() {
    constexpr int short_wait = 100;
    for (int tries = 0; taken_.exchange(true, std::memory_order_acquire); ++tries) {
      tries < short_wait ? std::this_thread::yield()
                         : std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
  void unlock() { taken_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> taken_{false};
};

/// Holes that go back to the system cost page faults later, so the cache keeps as many as the
/// promise of a resident size within 1.15 times the limit plus 100 MB leaves room for.
int64_t allowed_holes(int64_t limit) { return std::max(limit / 8 - 6 * host_page, 2 * host_page); }

bool cache_is_wanted() {
#ifdef ENCORE_ASAN
  return false;
#else
  const char* off = std::getenv("ENCORE_NO_CACHE");
  return off == nullptr || std::string_view(off) != "1";
#endif
}

}  // namespace

struct Allocator::State {
  explicit State(Backend& backend) : cache(backend) {}

  SpinLock mutex;
  BlockCache cache;
  bool use_cache = cache_is_wanted();
  MemoryStats stats;  // its reserved bytes leave out the cache's
  std::optional<int64_t> limit;
  std::vector<const void*> retained_addresses;
  /// The storages with such an address that have been released.
  std::vector<std::pair<void*, int64_t>> retained;
};

Allocator::Allocator(Backend& backend)
    : backend_(backend), state_(std::make_unique<State>(backend)) {}
Allocator::~Allocator() = default;

Allocator::Source Allocator::source_of(int64_t bytes) const {
  if (!state_->use_cache) return Source::backend;
  if (backend_.kind() == Device::Kind::cuda || bytes >= smallest_cached_host_block)
    return Source::cache;
  return bytes <= largest_small_block ? Source::small_blocks : Source::backend;
}

void* Allocator::take(int64_t bytes) {
  const Source source = source_of(bytes);
  if (source == Source::cache) {
    const int64_t before = state_->cache.reserved_bytes();
    const bool goes_to_disk = offloader != nullptr && backend_.kind() == Device::Kind::cpu;
    void* block =
        goes_to_disk ? state_->cache.take(bytes, Store::block) : state_->cache.take(bytes);
    if (const int64_t limit = state_->limit.value_or(INT64_MAX);
        limit < state_->cache.reserved_bytes() && state_->cache.reserved_bytes() > before)
      state_->cache.shrink_to(limit + allowed_holes(limit));
    return block;
  }
  void* pointer = source == Source::backend ? backend_.allocate(bytes) : SmallBlocks::take(bytes);
  if (pointer != nullptr) state_->stats.reserved_bytes += bytes;
  return pointer;
}

/// Takes memory, and enters it in the ledger. False if the device has none.
bool Allocator::enter(int64_t bytes, void*& pointer) {
  const bool has_data = bytes > 0 && backend_.kind() != Device::Kind::meta;
  pointer = has_data ? take(bytes) : nullptr;
  if (has_data && pointer == nullptr) return false;
  MemoryStats& stats = state_->stats;
  stats.live_bytes += bytes;
  stats.peak_bytes = std::max(stats.peak_bytes, stats.live_bytes);
  ++stats.allocations;
  return true;
}

bool Allocator::try_allocate(int64_t bytes, void*& pointer) {
  const std::lock_guard lock(state_->mutex);
  return bytes <= state_->limit.value_or(largest_request) - state_->stats.live_bytes &&
         enter(bytes, pointer);
}

void* Allocator::allocate(int64_t bytes) {
  Reclaimer* const reclaimer = bytes > 0 ? thread_state().reclaimer : nullptr;
  const Device device = backend_.device();
  while (true) {
    const int64_t budget = reclaimer != nullptr
                               ? reclaimer->ceiling(device, this->stats().live_bytes).value_or(-1)
                               : -1;
    const bool has_budget = budget >= 0;
    std::unique_lock lock(state_->mutex);
    const int64_t live = state_->stats.live_bytes;
    const int64_t limit = state_->limit.value_or(INT64_MAX);
    const int64_t ceiling = has_budget ? std::min(limit, budget) : limit;
    int64_t short_by = bytes;
    std::string cause;
    if (ceiling < INT64_MAX && bytes > 0 && bytes > ceiling - live) {
      short_by -= std::max<int64_t>(ceiling - live, 0);
    } else if (bytes > largest_request - live) {
      cause = "are more than any device has";
    } else if (void* pointer = nullptr; enter(bytes, pointer)) {
      lock.unlock();
      if (has_budget) reclaimer->note_allocation(device, live + bytes);
      return pointer;
    } else {
      cause = "are more than the device has left";
    }
    const bool has_retained = !cause.empty() && !state_->retained.empty();
    lock.unlock();
    if (has_retained) {
      backend_.synchronize();
      continue;
    }
    if (forget_one_derived(device)) continue;
    const bool offloads = offloader != nullptr;
    if (offloads && Offloader::make_room(device, has_budget ? reclaimer : nullptr, short_by))
      continue;
    // Another thread may have dropped the last value that could go, and so made room.
    if (has_budget && (reclaimer->reclaim(device, short_by, {}) || this->stats().live_bytes < live))
      continue;
    if (cause.empty())
      cause = message("would pass the ", ceiling < limit ? "budget" : "limit", " of ", ceiling);
    throw OutOfMemory(message("out of memory on ", backend_.name(), ": ", bytes,
                              " bytes on top of ", live, " live ", cause,
                              offloads ? ", and nothing more can be offloaded; use a smaller batch "
                                         "or more memory"
                              : has_budget
                                  ? ", and the tape can drop nothing more; use a smaller batch "
                                    "or more memory"
                                  : "; use a smaller batch or a checkpoint policy"));
  }
}

void Allocator::release(void* pointer, int64_t bytes) {
  const std::lock_guard lock(state_->mutex);
  state_->stats.live_bytes -= bytes;
  if (pointer == nullptr) return;
  const auto is_inside = [&](const void* address) {
    return address >= pointer && address < static_cast<char*>(pointer) + bytes;
  };
  if (std::ranges::any_of(state_->retained_addresses, is_inside)) {
    state_->retained.emplace_back(pointer, bytes);
  } else {
    give_back(pointer, bytes);
  }
}

void Allocator::retain(std::span<const void* const> addresses) {
  const std::lock_guard lock(state_->mutex);
  state_->retained_addresses.insert(state_->retained_addresses.end(), addresses.begin(),
                                    addresses.end());
}

void Allocator::free_retained() {
  const std::lock_guard lock(state_->mutex);
  for (const auto& [pointer, bytes] : state_->retained) give_back(pointer, bytes);
  state_->retained.clear();
  state_->retained_addresses.clear();
}

void Allocator::give_back(void* pointer, int64_t bytes) {
  const Source source = source_of(bytes);
  if (source == Source::cache) return state_->cache.give_back(pointer);
  source == Source::backend ? backend_.release(pointer, bytes)
                            : SmallBlocks::give_back(pointer, bytes);
  state_->stats.reserved_bytes -= bytes;
}

void Allocator::add_weight_cast_bytes(int64_t bytes) {
  const std::lock_guard lock(state_->mutex);
  state_->stats.weight_cast_bytes += bytes;
}

MemoryStats Allocator::stats() const {
  const std::lock_guard lock(state_->mutex);
  MemoryStats stats = state_->stats;
  stats.reserved_bytes += state_->cache.reserved_bytes();
  return stats;
}

void Allocator::reset_peak() {
  const std::lock_guard lock(state_->mutex);
  state_->stats.peak_bytes = state_->stats.live_bytes;
}

void Allocator::release_cache() {
  const std::lock_guard lock(state_->mutex);
  state_->cache.release_unused_segments();
}

std::optional<int64_t> Allocator::limit() const {
  const std::lock_guard lock(state_->mutex);
  return state_->limit;
}

std::optional<int64_t> Allocator::set_limit(std::optional<int64_t> bytes) {
  const std::lock_guard lock(state_->mutex);
  return std::exchange(state_->limit, bytes);
}

}  // namespace encore::internal
