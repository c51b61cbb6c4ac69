#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include <encore/autograd/checkpoint.h>

namespace encore {

namespace internal {
struct DropChoice;
}

/// Chooses what a budget drops next: it returns an index into `candidates`, which are the values
/// that could go now, the oldest first. There is always one. It must not make a tensor.
using DropRule = std::function<size_t(std::span<const ValueInfo> candidates)>;

/// In a scope, a rule of your own takes the place of the budgets' choice. Put backward in it too.
/// An `Observer` can tell the rule the rest of the tape, and when each value was last used.
class Dropping {
 public:
  [[nodiscard]] explicit Dropping(DropRule rule);
  ~Dropping();
  Dropping(const Dropping&) = delete;
  Dropping& operator=(const Dropping&) = delete;

 private:
  std::unique_ptr<internal::DropChoice> choice_;
};

}  // namespace encore
