#pragma once

#include <memory>
#include <optional>

#include <encore/core/tensor.h>

namespace encore {

/// Mixed precision for a scope on this thread. Guards nest, and the innermost rules.
///
/// - `bf16` or `f16`: products, convolutions and attention run in that type, from casts of the f32
///   weights. docs/mixed-precision.md has the rule for each op. Sums are always made in f32.
/// - `f32`: an island. Every op casts its half inputs up, so it really runs in f32.
/// - `std::nullopt`: off. Ops follow their inputs, which may still be half.
///
/// Backward follows what forward did, whether it runs inside the guard or not.
class Autocast {
 public:
  [[nodiscard]] explicit Autocast(std::optional<DType> dtype);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  class Scope;
  std::unique_ptr<Scope> scope_;

  friend std::optional<DType> autocast_dtype();
};

/// What the innermost guard was given.
std::optional<DType> autocast_dtype();

/// `x` as a product would take it here. It hands an island's result back to a half stream.
Tensor autocast(const Tensor& x);

}  // namespace encore
