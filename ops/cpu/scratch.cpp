#include <array>
#include <atomic>
#include <cstdlib>

#include <encore/core/error.h>
#include <encore/core/internal/portable.h>
#include <encore/ops/cpu/scratch.h>

namespace encore::internal {
namespace {

constexpr int64_t alignment = 64;
constexpr int64_t largest_kept = int64_t{32} << 20;

std::atomic<int64_t> all_bytes{0};

struct Slot {
  ~Slot() { clear(); }

  void clear() {
    std::free(data);
    all_bytes -= bytes;
    data = nullptr;
    bytes = 0;
  }

  void* data = nullptr;
  int64_t bytes = 0;
};

/// Scopes nest, so the nth block alive on a thread uses its nth slot.
thread_local std::array<Slot, 16> slots;
thread_local size_t depth = 0;

}  // namespace

ScratchBlock::ScratchBlock(int64_t bytes) {
  Slot& slot = slots.at(depth);
  if (bytes = round_up(bytes, alignment); bytes > slot.bytes) {
    slot.clear();
    slot.data = std::aligned_alloc(alignment, bytes);
    if (slot.data == nullptr) {
      throw OutOfMemory(message("out of memory on cpu: no room for ", bytes, " bytes of scratch"));
    }
    slot.bytes = bytes;
    all_bytes += bytes;
  }
  data_ = slot.data;
  ++depth;
}

ScratchBlock::~ScratchBlock() {
  if (Slot& slot = slots[--depth]; slot.bytes > largest_kept) slot.clear();
}

int64_t ScratchBlock::total_bytes() { return all_bytes; }

}  // namespace encore::internal
