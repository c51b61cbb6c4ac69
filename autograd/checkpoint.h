#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include <encore/core/dtype.h>
#include <encore/core/shape.h>

namespace encore {

namespace internal {
struct Region;
}

/// An output of a recorded op, as a rule or an observer sees it. Its texts and lists last only for
/// the call that is given them.
///
/// A step's ops, and its values, each have ids that count from 0 in the order of recording. A step
/// begins with the outermost `Checkpointing` or `Observing`, and again after each backward pass.
struct ValueInfo {
  /// The name and FLOPs of the op that made it.
  std::string_view op;
  int64_t flops;
  int64_t bytes;
  /// The dotted name of the module that it belongs to. Known only in the scope of an `Observing`.
  std::string_view module{};
  int64_t id = -1;
  Shape shape{};
  DType dtype = DType::f32;
  /// The ids of the values that its op read. A view counts as the value whose bytes it shares.
  /// Weights and constants have no id, and are left out.
  std::span<const int64_t> inputs{};
  /// As in `MemoryChange`. Null if it is not in memory.
  const void* storage = nullptr;
};

/// Says which values a region keeps although it could rebuild them. It is asked at most once
/// for each.
using KeepRule = std::function<bool(const ValueInfo&)>;

namespace keep {
/// The results of products, convolutions and attention, so that none of them is redone.
inline bool matmuls(const ValueInfo& value) { return value.flops > 0; }
}  // namespace keep

/// While it lives, what this thread records is dropped after forward and rebuilt in backward, by
/// replaying the tape. The region keeps only what came from outside it, and what `keep` names.
/// Regions nest. Where nothing needs a gradient, a region does nothing at all.
class CheckpointRegion {
 public:
  [[nodiscard]] explicit CheckpointRegion(KeepRule keep = nullptr);
  ~CheckpointRegion();
  CheckpointRegion(const CheckpointRegion&) = delete;
  CheckpointRegion& operator=(const CheckpointRegion&) = delete;

 private:
  std::shared_ptr<internal::Region> region_;
};

/// Calls `function` once, now, inside a region, and returns whatever it returns.
template <std::invocable Function>
decltype(auto) checkpoint(KeepRule keep, Function&& function) {
  const CheckpointRegion region(std::move(keep));
  return std::forward<Function>(function)();
}

template <std::invocable Function>
decltype(auto) checkpoint(Function&& function) {
  return checkpoint(nullptr, std::forward<Function>(function));
}

}  // namespace encore
