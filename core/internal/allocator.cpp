#include <algorithm>
#include <cstdlib>
#include <mutex>

#include <encore/core/error.h>
#include <encore/core/internal/allocator.h>
#include <encore/core/internal/backend.h>
#include <encore/core/internal/block_cache.h>
#include <encore/core/internal/memory_hooks.h>

namespace encore::internal {
namespace {

constexpr int64_t largest_request = int64_t{1} << 62;
constexpr int64_t smallest_cached_host_block = 16 << 10;  // below it, malloc is quicker

bool cache_is_wanted() {
#ifdef __SANITIZE_ADDRESS__
  return false;
#else
  const char* off = std::getenv("ENCORE_NO_CACHE");
  return off == nullptr || std::string_view(off) != "1";
#endif
}

}  // namespace

struct Allocator::State {
  explicit State(Backend& backend) : cache(backend) {}

  std::mutex mutex;
  BlockCache cache;
  bool use_cache = cache_is_wanted();
  MemoryStats stats;  // its reserved bytes leave out the cache's
  std::optional<int64_t> limit;
};

Allocator::Allocator(Backend& backend)
    : backend_(backend), state_(std::make_unique<State>(backend)) {}
Allocator::~Allocator() = default;

bool Allocator::is_cached(int64_t bytes) const {
  return state_->use_cache &&
         (backend_.kind() == Device::Kind::cuda || bytes >= smallest_cached_host_block);
}

void* Allocator::allocate(int64_t bytes) {
  Reclaimer* const reclaimer = bytes > 0 ? memory_hooks().reclaimer : nullptr;
  const Device device(backend_);
  MemoryStats& stats = state_->stats;
  while (true) {
    const int64_t budget = reclaimer != nullptr
                               ? reclaimer->ceiling(device, this->stats().live_bytes).value_or(-1)
                               : -1;
    const bool has_budget = budget >= 0;
    std::unique_lock lock(state_->mutex);
    const int64_t live = stats.live_bytes;
    const int64_t limit = state_->limit.value_or(INT64_MAX);
    const int64_t ceiling = has_budget ? std::min(limit, budget) : limit;
    int64_t short_by = bytes;
    std::string cause;
    if (ceiling < INT64_MAX && bytes > 0 && bytes > ceiling - live) {
      short_by -= std::max<int64_t>(ceiling - live, 0);
    } else if (bytes > largest_request - live) {
      cause = "are more than any device has";
    } else {
      const bool has_data = bytes > 0 && backend_.kind() != Device::Kind::meta;
      void* pointer = nullptr;
      if (has_data)
        pointer = is_cached(bytes) ? state_->cache.take(bytes) : backend_.allocate(bytes);
      if (pointer != nullptr || !has_data) {
        if (has_data && !is_cached(bytes)) stats.reserved_bytes += bytes;
        stats.live_bytes += bytes;
        stats.peak_bytes = std::max(stats.peak_bytes, stats.live_bytes);
        ++stats.allocations;
        return pointer;
      }
      cause = "are more than the device has left";
    }
    lock.unlock();
    if (has_budget && reclaimer->reclaim(device, short_by)) continue;
    if (cause.empty())
      cause = message("would pass the ", ceiling < limit ? "budget" : "limit", " of ", ceiling);
    throw OutOfMemory(message("out of memory on ", backend_.name(), ": ", bytes,
                              " bytes on top of ", live, " live ", cause,
                              has_budget
                                  ? ", and the tape can drop nothing more; use a smaller batch "
                                    "or more memory"
                                  : "; use a smaller batch or a checkpoint policy"));
  }
}

void Allocator::release(void* pointer, int64_t bytes) {
  const std::lock_guard lock(state_->mutex);
  state_->stats.live_bytes -= bytes;
  if (pointer == nullptr) return;
  if (is_cached(bytes)) {
    state_->cache.give_back(pointer);
  } else {
    backend_.release(pointer, bytes);
    state_->stats.reserved_bytes -= bytes;
  }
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

std::optional<int64_t> Allocator::set_limit(std::optional<int64_t> bytes) {
  const std::lock_guard lock(state_->mutex);
  return std::exchange(state_->limit, bytes);
}

}  // namespace encore::internal
