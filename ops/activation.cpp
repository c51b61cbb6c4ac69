#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/activation.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/elementwise.h>
#include <encore/ops/join.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;
using namespace internal::elementwise;
using F = Formula;

namespace {

/// Along the last dimension.
class Softmax final : public Op {
 public:
  explicit Softmax(bool logarithm) : logarithm_(logarithm) {}

  std::string_view name() const override { return logarithm_ ? "log_softmax" : "softmax"; }
  AutocastRule autocast_rule() const override {
    return {logarithm_ ? AutocastRule::Runs::fp32 : AutocastRule::Runs::promoted};
  }

  Tensors forward(const Tensors& inputs) const override {
    check_floating(name(), inputs[0]);
    const Tensor x = dense(inputs[0]);
    const Tensor y = empty_like(x);
    if (y.numel() == 0) return {y};
    const SoftmaxArgs kernel{logarithm_, rows_of(x), rows_of(y)};
    backend_of(x).softmax(kernel);
    return {y};
  }

  Reads reads(const Needs&) const override { return Reads().output(0); }

  Tensors backward(const BackwardArgs& args) const override {
    const Tensor dy = dense(args.grad());
    const Tensor dx = empty_like(dy);
    if (dx.numel() > 0) {
      const SoftmaxArgs kernel{logarithm_, View(), rows_of(args.output()), rows_of(dy),
                               rows_of(dx)};
      backend_of(dx).softmax_grad(kernel);
    }
    return {dx};
  }

 private:
  bool logarithm_;
};

Tensor along(const Softmax& op, const Tensor& x, int dim) {
  dim = normalize_dim(op.name(), dim, x.rank());
  return transpose(apply_op(op, {transpose(x, dim, -1)})[0], dim, -1);
}

}  // namespace

Tensor relu(const Tensor& x) {
  return apply({"relu", F::relu, Gives::same, {{{F::relu_grad, upstream, result}}}}, {x});
}

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return apply({"leaky_relu",
                F::leaky_relu,
                Gives::floats,
                {{{F::leaky_relu_grad, upstream, first, second}}}},
               {x, TensorOrNumber(negative_slope)});
}

Tensor elu(const Tensor& x, double alpha) {
  return apply({"elu", F::elu, Gives::floats, {{{F::elu_grad, upstream, first, second}}}},
               {x, TensorOrNumber(alpha)});
}

Tensor gelu(const Tensor& x) {
  return apply({"gelu", F::gelu, Gives::floats, {{{F::gelu_grad, upstream, first}}}}, {x});
}

Tensor gelu_tanh(const Tensor& x) {
  return apply({"gelu_tanh", F::gelu_tanh, Gives::floats, {{{F::gelu_tanh_grad, upstream, first}}}},
               {x});
}

Tensor silu(const Tensor& x) {
  return apply({"silu", F::silu, Gives::floats, {{{F::silu_grad, upstream, first}}}}, {x});
}

Tensor sigmoid(const Tensor& x) {
  return apply({"sigmoid", F::sigmoid, Gives::floats, {{{F::sigmoid_grad, upstream, result}}}},
               {x});
}

Tensor tanh(const Tensor& x) {
  return apply({"tanh", F::tanh, Gives::floats, {{{F::tanh_grad, upstream, result}}}}, {x});
}

Tensor softplus(const Tensor& x) {
  return apply(
      {"softplus", F::softplus, Gives::floats, {{{F::softplus_grad, upstream, first}}}, Runs::fp32},
      {x});
}

Tensor glu(const Tensor& x, int dim) {
  const int64_t size = x.shape()[normalize_dim("glu", dim, x.rank())];
  if (size % 2 != 0) fail("glu: dimension ", dim, " of ", x.shape(), " must have an even size");
  const Tensors halves = split(x, {size / 2, size / 2}, dim);
  return halves[0] * sigmoid(halves[1]);
}

Tensor softmax(const Tensor& x, int dim) { return along(Softmax(false), x, dim); }
Tensor log_softmax(const Tensor& x, int dim) { return along(Softmax(true), x, dim); }

}  // namespace encore
