#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>

namespace encore {

namespace internal {
struct Region;
}

/// A value made inside a region, as a rule sees it.
struct ValueInfo {
  /// The name and FLOPs of the op that made it.
  std::string_view op;
  int64_t flops;
  int64_t bytes;
  /// The dotted name of the module that it belongs to. Known only in the scope of an `Observing`.
  std::string_view module{};
};

/// Says which values a region keeps although it could rebuild them.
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
