#include <algorithm>

#include <encore/core/internal/backend.h>
#include <encore/core/internal/block_cache.h>
#include <encore/core/internal/host_pages.h>

namespace encore::internal {
namespace {

constexpr int64_t segment_alignment = int64_t{2} << 20;
constexpr int64_t smallest_segment = int64_t{64} << 20;

}  // namespace

void* BlockCache::take(int64_t bytes, int64_t alignment) {
  bytes = round_up(bytes, alignment);
  const auto gap_before = [&](const char* start) {
    return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(start) % alignment);
  };
  const auto best_fit = [&] {
    auto found = free_by_size_.lower_bound({bytes, nullptr});
    while (found != free_by_size_.end() && found->first - gap_before(found->second) < bytes)
      ++found;
    return found;
  };
  auto fit = best_fit();
  if (fit == free_by_size_.end()) {
    if (!(is_host() ? gather_pages(bytes) : replace_segments(bytes))) return nullptr;
    fit = best_fit();
  }
  char* pointer = fit->second;
  free_by_size_.erase(fit);
  if (const int64_t gap = gap_before(pointer); gap > 0) {
    Block& before = blocks_.at(pointer);
    blocks_.emplace(pointer + gap, Block{before.bytes - gap, before.segment, false});
    free_by_size_.emplace(before.bytes = gap, pointer);
    pointer += gap;
  }
  Block& block = blocks_.at(pointer);
  if (const int64_t rest = block.bytes - bytes; rest > 0) {
    blocks_.emplace(pointer + bytes, Block{rest, block.segment, false});
    free_by_size_.emplace(rest, pointer + bytes);
  }
  block.bytes = bytes;
  block.in_use = true;
  return pointer;
}

void BlockCache::give_back(void* pointer) {
  const auto block = blocks_.find(static_cast<char*>(pointer));
  block->second.in_use = false;
  free_by_size_.emplace(block->second.bytes, block->first);
  merge_with_next(block);
  if (block != blocks_.begin()) merge_with_next(std::prev(block));
}

void BlockCache::merge_with_next(Blocks::iterator block) {
  const auto next = std::next(block);
  if (next == blocks_.end() || block->second.in_use || next->second.in_use ||
      next->second.segment != block->second.segment ||
      next->first != block->first + block->second.bytes) {
    return;
  }
  free_by_size_.erase({block->second.bytes, block->first});
  free_by_size_.erase({next->second.bytes, next->first});
  block->second.bytes += next->second.bytes;
  blocks_.erase(next);
  free_by_size_.emplace(block->second.bytes, block->first);
}

bool BlockCache::add_segment(int64_t bytes) {
  auto* segment = static_cast<char*>(backend_.allocate(bytes));
  if (segment == nullptr) return false;
  blocks_.emplace(segment, Block{bytes, segment, false});
  free_by_size_.emplace(bytes, segment);
  reserved_ += bytes;
  return true;
}

bool BlockCache::replace_segments(int64_t bytes) {
  release_unused_segments();  // all too small, so keeping them would only let the cache grow
  return add_segment(std::max(round_up(bytes, segment_alignment), smallest_segment)) ||
         add_segment(bytes);
}

bool BlockCache::is_host() const { return backend_.kind() == Device::Kind::cpu; }

std::span<char> BlockCache::cut_out_pages(char* pointer, int64_t most, int64_t page) {
  const int64_t bytes = blocks_.at(pointer).bytes;
  const auto before = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(pointer) % page);
  const int64_t taken = std::min(most, (bytes - before) / page * page);
  if (taken <= 0) return {};
  blocks_.erase(pointer);
  free_by_size_.erase({bytes, pointer});
  for (const auto& [start, size] :
       {std::pair(pointer, before), {pointer + before + taken, bytes - before - taken}}) {
    if (size == 0) continue;
    blocks_.emplace(start, Block{size, nullptr, false});
    free_by_size_.emplace(size, start);
  }
  reserved_ -= taken;
  return {pointer + before, static_cast<size_t>(taken)};
}

std::vector<char*> BlockCache::large_free_blocks(int64_t least) const {
  std::vector<char*> found;
  for (auto entry = free_by_size_.rbegin(); entry != free_by_size_.rend() && entry->first >= least;
       ++entry)
    found.push_back(entry->second);
  return found;
}

void BlockCache::unmap_untouched() {
  if (!untouched_.empty()) unmap_pages(untouched_.data(), std::ssize(untouched_));
  untouched_ = {};
}

bool BlockCache::map_untouched(int64_t least) {
  unmap_untouched();
  int64_t size = std::max(least, smallest_segment);
  char* pages = map_pages(size);
  if (pages == nullptr) {
    release_unused_segments();
    if (pages = map_pages(size = least); pages == nullptr) return false;
  }
  untouched_ = {pages, static_cast<size_t>(size)};
  return true;
}

bool BlockCache::gather_pages(int64_t bytes) {
  const int64_t needed = round_up(bytes, host_page);
  if (needed > std::ssize(untouched_) && !map_untouched(needed)) return false;
  char* pages = untouched_.data();
  int64_t filled = 0;
  for (char* block : large_free_blocks(host_page)) {
    const std::span<char> idle = cut_out_pages(block, needed - filled, host_page);
    if (!move_pages(idle.data(), pages + filled, std::ssize(idle))) {
      unmap_untouched();
      return false;
    }
    filled += std::ssize(idle);
  }
  untouched_ = untouched_.subspan(needed);
  blocks_.emplace(pages, Block{needed, nullptr, true});
  reserved_ += needed;
  give_back(pages);  // which joins it to what was left of the page before
  return true;
}

void BlockCache::shrink_to(int64_t bytes) {
  if (!is_host() || reserved_ <= bytes) return;
  constexpr int64_t least_hole = 64 << 10;  // a multiple of every system's small page
  for (char* block : large_free_blocks(least_hole)) {
    if (reserved_ <= bytes) return;
    const std::span<char> idle =
        cut_out_pages(block, round_up(reserved_ - bytes, least_hole), least_hole);
    if (!idle.empty()) unmap_pages(idle.data(), std::ssize(idle));
  }
}

void BlockCache::release_unused_segments() {
  if (is_host()) {
    unmap_untouched();
    for (char* block : large_free_blocks(host_page)) {
      const std::span<char> idle = cut_out_pages(block, INT64_MAX, host_page);
      if (!idle.empty()) unmap_pages(idle.data(), std::ssize(idle));
    }
    return;
  }
  for (auto entry = free_by_size_.begin(); entry != free_by_size_.end();) {
    const auto [bytes, pointer] = *entry;
    const auto block = blocks_.find(pointer);
    const auto next = std::next(block);
    if (block->second.segment != pointer ||
        (next != blocks_.end() && next->second.segment == pointer)) {
      ++entry;
      continue;
    }
    blocks_.erase(block);
    entry = free_by_size_.erase(entry);
    backend_.release(pointer, bytes);
    reserved_ -= bytes;
  }
}

}  // namespace encore::internal
