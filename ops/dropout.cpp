#include <algorithm>
#include <array>
#include <cmath>

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/activation.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/autocast.h>
#include <encore/ops/dropout.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/dropout_mask.h>

namespace encore {

using namespace internal;

namespace {

Tensor masked(std::string_view op, const DropoutMask& mask, const Tensor& x, const Tensor& residual,
              Formula formula = Formula::copy, const Tensor& at = {}) {
  check_floating(op, x);
  const Tensor dense_x = dense(x), dense_residual = dense(residual), dense_at = dense(at);
  Tensor out = empty_like(x);
  if (x.numel() == 0) return out;
  backend_of(x).dropout(
      {rows_of(dense_x), rows_of(dense_residual), rows_of(out), mask, formula, rows_of(dense_at)});
  return out;
}

class Dropout final : public Op {
 public:
  Dropout(std::string_view name, const DropoutMask& mask) : name_(name), mask_(mask) {}

  std::string_view name() const override { return name_; }
  Tensors forward(const Tensors& inputs) const override {
    return {masked(name_, mask_, inputs[0], inputs[1])};
  }
  Reads reads(const Needs&) const override { return {}; }
  Tensors backward(const BackwardArgs& args) const override {
    return {args.needs(0) ? masked(name_, mask_, args.grad(), {}) : Tensor(), args.grad()};
  }

 private:
  std::string_view name_;
  DropoutMask mask_;
};

struct Joinable {
  Activation activation;
  std::string_view name;
  Formula formula, gradient;
};

#define ENCORE_ROW(name) Joinable{name, #name "_dropout", Formula::name, Formula::name##_grad},
const std::array joinable{ENCORE_DROPOUT_ACTIVATIONS(ENCORE_ROW)};
#undef ENCORE_ROW

class ActivationDropout final : public Op {
 public:
  ActivationDropout(const Joinable& kind, const DropoutMask& mask) : kind_(kind), mask_(mask) {}

  std::string_view name() const override { return kind_.name; }
  Tensors forward(const Tensors& inputs) const override {
    return {masked(name(), mask_, inputs[0], {}, kind_.formula)};
  }
  Reads reads(const Needs&) const override {
    return reads_result() ? Reads().output(0) : Reads().input(0);
  }
  Tensors backward(const BackwardArgs& args) const override {
    return {masked(name(), mask_, args.grad(), {}, kind_.gradient,
                   reads_result() ? args.output() : args.input(0))};
  }

 private:
  /// A ReLU's result tells its slope, and the next product keeps that anyway.
  bool reads_result() const { return kind_.formula == Formula::relu; }

  const Joinable& kind_;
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

Tensor internal::activate_and_drop(Activation activation, Tensor x, double p) {
  const auto* const kind = std::ranges::find(joinable, activation, &Joinable::activation);
  if (p == 0 || kind == joinable.end()) {
    x = activation(x);
    return dropout(x, p);
  }
  return apply_op(ActivationDropout(*kind, draw_dropout_mask("dropout", p)), {x})[0];
}

Tensor dropout(const Tensor& x, double p) {
  return apply_dropout(x, draw_dropout_mask("dropout", p));
}

Tensor dropout(const Tensor& x, double p, Generator& generator) {
  const UseGenerator use(generator);
  return dropout(x, p);
}

Tensor dropout_add(const Tensor& x, const Tensor& residual, double p) {
  const bool narrows =
      autocast_dtype() == x.dtype() && is_half(x.dtype()) && residual.dtype() == DType::f32;
  if (p == 0 || x.shape() != residual.shape() || (x.dtype() != residual.dtype() && !narrows)) {
    return residual + dropout(x, p);
  }
  return apply_op(Dropout("dropout_add", draw_dropout_mask("dropout_add", p)), {x, residual})[0];
}

}  // namespace encore
