#include <utility>

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/reduction.h>
#include <encore/ops/norm.h>

namespace encore {

using namespace internal;

namespace {

/// Backward finds the statistics again, so a norm keeps nothing but its input.
class Norm final : public Op {
 public:
  enum class Over { channels, channels_uncentred, groups };

  Norm(Over over, double epsilon, int64_t groups = 1, Lengths lengths = {})
      : over_(over), epsilon_(epsilon), groups_(groups), lengths_(std::move(lengths)) {}

  std::string_view name() const override {
    if (over_ == Over::groups) return "group_norm";
    return over_ == Over::channels ? "layer_norm" : "rms_norm";
  }
  Kind kind() const override { return Kind::norm; }

  Tensors forward(const Tensors& inputs) const override {
    check(inputs);
    const Tensor x = dense(inputs[0]);
    const Tensor weight = dense(inputs[1], compute_type(x.dtype()));
    const Tensor bias = dense(inputs[2], compute_type(x.dtype()));
    const Tensor y = empty_like(x);
    if (x.numel() == 0) return {y};
    NormArgs args = arguments(x, weight);
    args.bias = view_of(bias);
    args.y = whole(y);
    over_ == Over::groups ? backend_of(x).group_norm(args) : backend_of(x).layer_norm(args);
    return {y};
  }

  Reads reads(const Needs&) const override { return Reads().input(0).input(1); }

  Tensors backward(const BackwardArgs& saved) const override {
    const Tensor x = dense(saved.input(0));
    const DType wide = compute_type(x.dtype());
    const Tensor weight = dense(saved.input(1), wide);
    const Tensor dy = dense(saved.grad());
    Tensors grads(3);
    for (const size_t i : {1, 2}) {
      if (saved.needs(i)) grads[i] = empty(saved.shape(i), wide, x.device());
      if (saved.needs(i) && x.numel() == 0) fill(grads[i], 0);
    }
    const auto run = [&](const Tensor& dx, bool adds) {
      if (x.numel() == 0) return;
      NormArgs args = arguments(x, weight);
      args.dy = whole(dy);
      args.dx = whole(dx);
      args.dweight = view_of(grads[1]);
      args.dbias = view_of(grads[2]);
      args.adds_to_dx = adds;
      over_ == Over::groups ? backend_of(x).group_norm_grad(args)
                            : backend_of(x).layer_norm_grad(args);
    };
    // Where the norm comes before its block, the residual stream's gradient is there already.
    const auto add = [&](const Tensor& total) { run(total, true); };
    if (over_ != Over::groups && saved.add_in_place(0, x.dtype(), add)) return grads;
    if (saved.needs(0)) grads[0] = empty_like(x);
    run(grads[0], false);
    return grads;
  }

 private:
  void check(const Tensors& inputs) const {
    const Tensor& x = inputs[0];
    check_floating(name(), x);
    if (x.rank() == 0) fail(name(), ": the input has no dimensions");
    if (!(epsilon_ >= 0)) fail(name(), ": epsilon cannot be ", epsilon_);
    for (const Tensor& parameter : {inputs[1], inputs[2]}) {
      if (parameter.defined() && parameter.shape() != Shape{x.size(-1)}) {
        fail(name(), ": input ", x.shape(), " does not fit a weight or bias of ", parameter.shape(),
             ": channels are last");
      }
    }
  }

  View whole(const Tensor& x) const {
    return over_ == Over::groups && x.defined() ? view_of(x, x.shape()) : rows_of(x);
  }

  NormArgs arguments(const Tensor& x, const Tensor& weight) const {
    return {.x = whole(x),
            .weight = view_of(weight),
            .epsilon = epsilon_,
            .subtract_mean = over_ != Over::channels_uncentred,
            .groups = groups_,
            .lengths = lengths_};
  }

  Over over_;
  double epsilon_;
  int64_t groups_;
  Lengths lengths_;
};

/// One op, so that at most one temporary of the weight's size is alive at a time.
struct WeightNorm final : Op {
  std::string_view name() const override { return "weight_norm"; }
  AutocastRule autocast_rule() const override { return {AutocastRule::Runs::fp32}; }

  Tensors forward(const Tensors& inputs) const override {
    const Tensor& v = inputs[0];
    check_same_floats(name(), v, {inputs[1]});
    const Tensor scale = inputs[1] * rsqrt(dot(v, v, inputs[1].shape()));
    return {map_like(v, Formula::multiply, {v, scale})};
  }

  Reads reads(const Needs&) const override { return Reads().input(0).input(1); }

  Tensors backward(const BackwardArgs& args) const override {
    const Tensor& v = args.input(0);
    const Tensor grad = args.grad();
    const Tensor inverse = rsqrt(dot(v, v, args.shape(1)));
    const Tensor dgain = dot(grad, v, args.shape(1)) * inverse;
    if (!args.needs(0)) return {{}, dgain};
    const Tensor scale = args.input(1) * inverse;
    return {map_like(v, Formula::sum_of_products, {grad, scale, v, -(scale * dgain * inverse)}),
            dgain};
  }

  static Tensor dot(const Tensor& a, const Tensor& b, const Shape& shape) {
    const Tensor products = empty(a.shape(), compute_type(a.dtype()), a.device());
    map_into(products, Formula::multiply, {a, b});
    return sum_to(products, shape, products.dtype());
  }
};

}  // namespace

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon) {
  return apply_op(Norm(Norm::Over::channels, epsilon), {x, weight, bias})[0];
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon) {
  return apply_op(Norm(Norm::Over::channels_uncentred, epsilon), {x, weight, {}})[0];
}

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias,
                  double epsilon, const Lengths& lengths) {
  check_rank("group_norm", x, 3, "an input of [batch, time, channels]");
  if (groups < 1 || x.size(2) % groups != 0) {
    fail("group_norm: ", groups, " groups do not divide the channels of ", x.shape());
  }
  return apply_op(Norm(Norm::Over::groups, epsilon, groups,
                       checked_lengths("group_norm", lengths, x.size(0), x.size(1))),
                  {x, weight, bias})[0];
}

Tensor weight_norm(const Tensor& direction, const Tensor& gain) {
  if (broadcast_shapes("weight_norm", direction.shape(), gain.shape()) != direction.shape()) {
    fail("weight_norm: gain ", gain.shape(), " does not fit direction ", direction.shape());
  }
  return apply_op(WeightNorm(), {direction, gain})[0];
}

}  // namespace encore
