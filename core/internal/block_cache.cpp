#include <algorithm>

#include <encore/core/internal/backend.h>
#include <encore/core/internal/block_cache.h>

namespace encore::internal {
namespace {

constexpr int64_t block_alignment = 256;  // what cuBLAS assumes of its operands
constexpr int64_t segment_alignment = int64_t{2} << 20;
constexpr int64_t smallest_segment = int64_t{64} << 20;

}  // namespace

void* BlockCache::take(int64_t bytes) {
  bytes = round_up(bytes, block_alignment);
  auto fit = free_by_size_.lower_bound({bytes, nullptr});
  if (fit == free_by_size_.end()) {
    release_unused_segments();  // all too small, so keeping them would only let the cache grow
    if (!add_segment(std::max(round_up(bytes, segment_alignment), smallest_segment)) &&
        !add_segment(bytes)) {
      return nullptr;
    }
    fit = free_by_size_.lower_bound({bytes, nullptr});
  }
  char* pointer = fit->second;
  free_by_size_.erase(fit);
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
      next->second.segment != block->second.segment) {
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

void BlockCache::release_unused_segments() {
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
