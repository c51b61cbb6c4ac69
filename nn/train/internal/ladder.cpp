#include <algorithm>

#include <encore/core/internal/portable.h>
#include <encore/core/memory.h>
#include <encore/nn/train/internal/ladder.h>

namespace encore::internal {
namespace {

/// Under this budget, values are dropped only when the device itself has no more.
constexpr int64_t unbounded = int64_t{1} << 60;

}  // namespace

bool Ladder::descend() {
  const int64_t room = std::min({memory_limit(device_).value_or(unbounded),
                                 chosen_.budget_bytes().value_or(unbounded), unbounded});
  const std::optional<int64_t> tried = policy_.budget_bytes();
  const auto go = [&](nn::Recovery recovery, int64_t budget) {
    recovery_ = std::max(recovery_, recovery);
    policy_ = Policy::budget(std::max<int64_t>(budget, 1));
    return true;
  };
  if (!tried || *tried > room) return go(nn::Recovery::recompute, room);
  if (*tried == unbounded) {
    // Backward can plan only for a known size, and the failure has shown about what the device has.
    const int64_t reached = memory_stats(device_).peak_bytes;
    return go(nn::Recovery::recompute, reached - reached / 16);
  }
  if (piece_ <= 1) {
    go(recovery_, room);  // for the share's other rows
    return false;
  }
  piece_ = ceil_div(piece_, 2);
  return go(nn::Recovery::split, room);
}

}  // namespace encore::internal
