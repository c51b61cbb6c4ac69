#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <encore/autograd/checkpoint.h>

namespace encore {

struct TapePlan;

namespace internal {
class BudgetScope;
}

/// Which values a whole model keeps for backward. Every policy gives the same gradient bits.
class Policy {
 public:
  /// Keeps all that backward reads, outside the model's own `checkpoint` calls.
  static const Policy none;
  /// Drops what can be rebuilt, without a product, from values that are kept anyway.
  static const Policy cheap;
  /// Makes a region of each element of an `nn::List`, and of each front end.
  static const Policy layers;
  /// Makes a region of every ⌈√n⌉ elements of an `nn::List`, and of each front end.
  static const Policy sqrt;
  /// Keeps all that fits, and drops what is cheapest to rebuild, so that the live tensor bytes of
  /// the model's device stay within `bytes` in forward and in backward. It needs no regions, and
  /// takes them as hints. Where it cannot be met, the pass throws `OutOfMemory`.
  static Policy budget(int64_t bytes);
  /// A budget that learns. It plans from a step that it has seen whole, and follows the plan while
  /// this thread's later steps have the same tape. Other steps run as under `budget`.
  static Policy best(int64_t bytes);
  /// Follows a plan of your own, within its budget if it has one. A tape that the plan does not fit
  /// is an error that says where. Each distinct plan is kept until the program ends.
  static Policy plan(const TapePlan& plan);

  /// Absent unless it is `budget`, `best` or `plan`.
  std::optional<int64_t> budget_bytes() const {
    return kind_ >= Kind::budget ? std::optional(bytes_) : std::nullopt;
  }
  /// How many neighbours in a stack of `count` share a region. Zero if they get none.
  int64_t group_size(int64_t count) const;

  bool operator==(const Policy& other) const = default;

 private:
  enum class Kind { none, cheap, layers, sqrt, budget, best, plan };
  constexpr explicit Policy(Kind kind, int64_t bytes = 0, const TapePlan* steps = nullptr)
      : kind_(kind), bytes_(bytes), plan_(steps) {}

  friend Policy current_policy();
  friend class Checkpointing;
  /// Makes it this thread's.
  void choose() const;

  Kind kind_;
  int64_t bytes_;
  const TapePlan* plan_;
};

inline constexpr Policy Policy::none{Kind::none};
inline constexpr Policy Policy::cheap{Kind::cheap};
inline constexpr Policy Policy::layers{Kind::layers};
inline constexpr Policy Policy::sqrt{Kind::sqrt};

/// Reads `none`, `cheap`, `layers`, `sqrt`, or `budget:` or `best:` and a size as `parse_bytes`
/// takes it. `nn::load_plan` reads a plan.
Policy parse_policy(std::string_view name);
std::string to_string(const Policy& policy);

/// This thread's policy. At first `Policy::none`.
Policy current_policy();

/// Applies a policy to what this thread records in a scope. Backward may run inside or outside it.
class Checkpointing {
 public:
  [[nodiscard]] explicit Checkpointing(Policy policy);
  ~Checkpointing();
  Checkpointing(const Checkpointing&) = delete;
  Checkpointing& operator=(const Checkpointing&) = delete;

 private:
  std::unique_ptr<internal::BudgetScope> budget_;
  Policy previous_;
};

/// Marks a scope as one layer: a region under `layers` and `sqrt`, and nothing otherwise. It is for
/// the parts of a model that are not in an `nn::List`, such as a front end.
class LayerScope {
 public:
  [[nodiscard]] LayerScope();

 private:
  std::unique_ptr<CheckpointRegion> region_;
};

}  // namespace encore
