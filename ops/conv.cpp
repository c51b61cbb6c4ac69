#include <algorithm>

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/conv.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/reduction.h>

namespace encore {

using namespace internal;

namespace {

/// Over time alone, the inputs have three dimensions, and the kernels see a width of 1.
class Conv final : public Op {
 public:
  Conv(int rank, const ConvOptions& time, const ConvOptions& width)
      : rank_(rank), time_(time), width_(width) {}

  std::string_view name() const override { return rank_ == 3 ? "conv1d" : "conv2d"; }
  AutocastRule autocast_rule() const override {
    return {.runs = AutocastRule::Runs::low, .first_weight = 1};
  }

  Tensors forward(const Tensors& inputs) const override {
    const Tensor& x = inputs[0];
    check(x, inputs[1], inputs[2]);
    const Tensor y = empty(output_shape(x, inputs[1]), x.dtype(), x.device());
    run(&Backend::conv, dense(x), dense(inputs[1]), y, y);
    if (inputs[2].defined()) map_into(y, Formula::add, {y, inputs[2]});
    return {y};
  }

  int64_t flops(const Tensors& inputs) const override {
    return 2 * output_shape(inputs[0], inputs[1]).product(0, rank_ - 1) * inputs[1].numel();
  }

  Reads reads(const Needs& needs) const override {
    return Reads().input(0, needs[1]).input(1, needs[0]);
  }

  Tensors backward(const BackwardArgs& args) const override {
    const Tensor dy = dense(args.grad());
    Tensors grads(3);
    if (args.needs(0)) {
      grads[0] = empty(args.shape(0), dy.dtype(), dy.device());
      run(&Backend::conv_input_grad, grads[0], dense(args.input(1)), dy, grads[0]);
    }
    if (args.needs(1)) {
      grads[1] = empty(args.shape(1), dy.dtype(), dy.device());
      run(&Backend::conv_weight_grad, dense(args.input(0)), grads[1], dy, grads[1]);
    }
    if (args.needs(2)) grads[2] = sum_to(dy, args.shape(2), args.grad_dtype(2));
    return grads;
  }

 private:
  void check(const Tensor& x, const Tensor& weight, const Tensor& bias) const {
    const std::string layout =
        rank_ == 3 ? "[batch, time, channels]" : "[batch, time, width, channels]";
    check_same_floats(name(), x, {weight, bias});
    check_rank(name(), x, rank_, "an input of " + layout);
    check_rank(name(), weight, rank_, "a weight of [out, in / groups, taps...]");
    const Shape shape = output_shape(x, weight);
    const int64_t groups = time_.groups;
    if (x.size(-1) % groups != 0 || x.size(-1) / groups != weight.size(1) ||
        weight.size(0) % groups != 0) {
      fail(name(), ": input ", x.shape(), " does not fit weight ", weight.shape(), " in ", groups,
           " groups: inputs are ", layout, ", and groups must divide both channel counts");
    }
    if (bias.defined() && bias.shape() != Shape{weight.size(0)}) {
      fail(name(), ": bias ", bias.shape(), " does not fit weight ", weight.shape());
    }
    if (shape.product(1, rank_ - 1) == 0) {
      fail(name(), ": input ", x.shape(), " is too short for weight ", weight.shape());
    }
  }

  Shape output_shape(const Tensor& x, const Tensor& weight) const {
    Shape shape = x.shape().with(-1, weight.size(0));
    shape[1] = conv_output_length(x.size(1), weight.size(2), time_);
    if (rank_ == 4) shape[2] = conv_output_length(x.size(2), weight.size(3), width_);
    return shape;
  }

  View with_width(const Tensor& x, int dim) const {
    Shape shape = x.shape();
    if (rank_ == 3) shape.insert(dim, 1);
    return view_of(x, shape);
  }

  void run(void (Backend::*kernel)(const ConvArgs&), const Tensor& x, const Tensor& weight,
           const Tensor& y, const Tensor& written) const {
    if (x.numel() == 0 || y.numel() == 0) return fill(written, 0);
    (backend_of(x).*kernel)({with_width(x, 2),
                             with_width(weight, 3),
                             with_width(y, 2),
                             {time_.stride, time_.padding, time_.dilation},
                             {width_.stride, width_.padding, width_.dilation},
                             time_.groups});
  }

  int rank_;
  ConvOptions time_, width_;
};

}  // namespace

int64_t conv_output_length(int64_t length, int64_t taps, const ConvOptions& options) {
  const auto [stride, padding, dilation, groups] = options;
  if (std::min({taps, stride, dilation, groups}) < 1 || padding < 0 ||
      std::max({taps, stride, dilation, padding}) > INT32_MAX) {
    fail("convolution: taps ", taps, ", stride ", stride, ", dilation ", dilation, " and groups ",
         groups, " must be positive, padding ", padding, " not negative, and all below 2^31");
  }
  const int64_t room = length + 2 * padding - dilation * (taps - 1) - 1;
  return room < 0 ? 0 : room / stride + 1;
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  return apply_op(Conv(3, options, {}), {x, weight, bias})[0];
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv2dOptions& options) {
  const auto along = [&](size_t axis) {
    return ConvOptions{options.stride.at(axis), options.padding.at(axis), options.dilation.at(axis),
                       options.groups};
  };
  return apply_op(Conv(4, along(0), along(1)), {x, weight, bias})[0];
}

}  // namespace encore
