#include <algorithm>
#include <cmath>

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/dropout.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/dropout_mask.h>

namespace encore {

using namespace internal;

namespace {

class Dropout final : public Op {
 public:
  Dropout(std::string_view name, const DropoutMask& mask) : name_(name), mask_(mask) {}

  std::string_view name() const override { return name_; }
  Tensors forward(const Tensors& inputs) const override {
    return {run(dense(inputs[0]), dense(inputs[1]))};
  }
  Reads reads(const Needs&) const override { return {}; }
  Tensors backward(const BackwardArgs& args) const override {
    return {args.needs(0) ? run(dense(args.grad()), {}) : Tensor(), args.grad()};
  }

 private:
  Tensor run(const Tensor& x, const Tensor& residual) const {
    check_floating(name_, x);
    Tensor out = empty_like(x);
    if (x.numel() > 0) backend_of(x).dropout({rows_of(x), rows_of(residual), rows_of(out), mask_});
    return out;
  }

  std::string_view name_;
  DropoutMask mask_;
};

}  // namespace

DropoutMask internal::draw_dropout_mask(std::string_view op, double p) {
  if (!(p >= 0 && p <= 1)) fail(op, ": a dropout probability must be from 0 to 1, got ", p);
  if (p == 0) return {};
  return {default_generator().next_key(),
          static_cast<uint32_t>(std::max(std::round(p * 0x1p16), 1.0)), p < 1 ? 1 / (1 - p) : 0};
}

Tensor internal::apply_dropout(const Tensor& x, const DropoutMask& mask) {
  return mask.threshold == 0 ? x : apply_op(Dropout("dropout", mask), {x, {}})[0];
}

Tensor dropout(const Tensor& x, double p) {
  return apply_dropout(x, draw_dropout_mask("dropout", p));
}

Tensor dropout(const Tensor& x, double p, Generator& generator) {
  const UseGenerator use(generator);
  return dropout(x, p);
}

Tensor dropout_add(const Tensor& x, const Tensor& residual, double p) {
  if (p == 0 || x.shape() != residual.shape() || x.dtype() != residual.dtype()) {
    return residual + dropout(x, p);
  }
  return apply_op(Dropout("dropout_add", draw_dropout_mask("dropout_add", p)), {x, residual})[0];
}

}  // namespace encore
