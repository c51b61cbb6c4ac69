#pragma once

#include <utility>

#include <encore/autograd/op.h>

namespace encore::internal {

/// Runs `make()` as an op with no inputs, so that a region may drop its result and make it again.
/// `make` must hold, by value, all that it needs.
template <class Make>
Tensor from_recipe(std::string_view name, Make make) {
  class Source final : public Op {
   public:
    Source(std::string_view label, Make maker) : name_(label), make_(std::move(maker)) {}

    std::string_view name() const override { return name_; }
    Tensors forward(const Tensors&) const override { return {make_()}; }
    Tensors backward(const BackwardArgs&) const override { return {}; }

   private:
    std::string_view name_;
    Make make_;
  };
  return apply_op(Source(name, std::move(make)), {})[0];
}

}  // namespace encore::internal
