#include <algorithm>
#include <optional>

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/conv.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/reduction.h>
#include <encore/ops/join.h>

namespace encore {

using namespace internal;

namespace {

/// Over time alone, the inputs have three dimensions, and the kernels see a width of 1.
///
/// A transposed convolution is a plain one with the roles of its input and its result exchanged.
class Conv final : public Op {
 public:
  /// With `output_padding`, it is transposed.
  Conv(int rank, const ConvOptions& time, const ConvOptions& width,
       std::optional<std::array<int64_t, 2>> output_padding = {})
      : rank_(rank),
        time_(time),
        width_(width),
        transposed_(output_padding),
        output_padding_(output_padding.value_or(std::array<int64_t, 2>())) {}

  std::string_view name() const override {
    if (transposed_) return rank_ == 3 ? "conv_transpose1d" : "conv_transpose2d";
    return rank_ == 3 ? "conv1d" : "conv2d";
  }
  AutocastRule autocast_rule() const override {
    return {.runs = AutocastRule::Runs::low, .first_weight = 1};
  }

  Tensors forward(const Tensors& inputs) const override {
    const Tensor& x = inputs[0];
    check(x, inputs[1], inputs[2]);
    const Tensor y = empty(output_shape(x, inputs[1]), x.dtype(), x.device());
    convolve(x, inputs[1], y, transposed_);
    if (inputs[2].defined()) map_into(y, Formula::add, {y, inputs[2]});
    return {y};
  }

  int64_t flops(const Tensors& inputs) const override {
    const Shape frames = transposed_ ? inputs[0].shape() : output_shape(inputs[0], inputs[1]);
    return 2 * frames.product(0, rank_ - 1) * inputs[1].numel();
  }

  Reads reads(const Needs& needs) const override {
    return Reads().input(0, needs[1]).input(1, needs[0]);
  }

  Tensors backward(const BackwardArgs& args) const override {
    const Tensor dy = dense(args.grad());
    Tensors grads(3);
    if (args.needs(0)) {
      grads[0] = empty(args.shape(0), dy.dtype(), dy.device());
      convolve(dy, args.input(1), grads[0], !transposed_);
    }
    if (args.needs(1)) {
      grads[1] = empty(args.shape(1), dy.dtype(), dy.device());
      const Tensor x = dense(args.input(0));
      run(&Backend::conv_weight_grad, transposed_ ? dy : x, grads[1], transposed_ ? x : dy,
          grads[1]);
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
    check_rank(name(), weight, rank_,
               transposed_ ? "a weight of [in, out / groups, taps...]"
                           : "a weight of [out, in / groups, taps...]");
    const Shape shape = output_shape(x, weight);
    const int64_t groups = time_.groups;
    if (x.size(-1) != channels(weight, transposed_) || weight.size(0) % groups != 0) {
      fail(name(), ": input ", x.shape(), " does not fit weight ", weight.shape(), " in ", groups,
           " groups: inputs are ", layout, ", and groups must divide both channel counts");
    }
    if (bias.defined() && bias.shape() != Shape{shape[-1]}) {
      fail(name(), ": bias ", bias.shape(), " does not fit weight ", weight.shape());
    }
    if (shape.product(1, rank_ - 1) == 0 || (transposed_ && x.shape().product(1, rank_ - 1) == 0)) {
      fail(name(), ": input ", x.shape(), " is too short for weight ", weight.shape());
    }
  }

  /// Of a plain convolution's result, or of its input.
  int64_t channels(const Tensor& weight, bool of_result) const {
    return of_result ? weight.size(0) : Shape{weight.size(1), time_.groups}.numel();
  }

  int64_t frames(int64_t length, int64_t taps, const ConvOptions& options, int64_t extra) const {
    const int64_t plain = conv_output_length(length, taps, options);  // which checks the options
    if (!transposed_) return plain;
    if (extra < 0 || extra >= std::max(options.stride, options.dilation))
      fail(name(), ": output_padding ", extra,
           " must be from 0 to below the stride or the dilation");
    return std::max<int64_t>((length - 1) * options.stride - 2 * options.padding +
                                 options.dilation * (taps - 1) + extra + 1,
                             0);
  }

  Shape output_shape(const Tensor& x, const Tensor& weight) const {
    Shape shape = x.shape();
    shape[1] = frames(x.size(1), weight.size(2), time_, output_padding_[0]);
    if (rank_ == 4) shape[2] = frames(x.size(2), weight.size(3), width_, output_padding_[1]);
    return shape.with(-1, channels(weight, !transposed_));
  }

  void convolve(const Tensor& from, const Tensor& weight, const Tensor& to, bool backwards) const {
    backwards ? run(&Backend::conv_input_grad, to, dense(weight), dense(from), to)
              : run(&Backend::conv, dense(from), dense(weight), to, to);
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
  bool transposed_;
  std::array<int64_t, 2> output_padding_;
};

ConvOptions along(const auto& options, size_t axis) {
  return {options.stride.at(axis), options.padding.at(axis), options.dilation.at(axis),
          options.groups};
}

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
  return apply_op(Conv(4, along(options, 0), along(options, 1)), {x, weight, bias})[0];
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  const auto [stride, padding, output_padding, groups, dilation] = options;
  return apply_op(Conv(3, {stride, padding, dilation, groups}, {}, {{output_padding, 0}}),
                  {x, weight, bias})[0];
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose2dOptions& options) {
  // The kernels take no result that stops short in width, so whole strides of the extra frames come
  // from zeros in the input.
  std::array<int64_t, 2> extra = options.output_padding;
  const bool adds_zeros =
      x.rank() == 4 && options.stride[1] > 0 && extra[1] > 0 && extra[1] < options.dilation[1];
  const Tensor wider = adds_zeros ? pad(x, 2, 0, extra[1] / options.stride[1]) : x;
  if (adds_zeros) extra[1] %= options.stride[1];
  return apply_op(Conv(4, along(options, 0), along(options, 1), extra), {wider, weight, bias})[0];
}

}  // namespace encore
