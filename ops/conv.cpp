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

class Conv1d final : public Op {
 public:
  explicit Conv1d(const ConvOptions& options) : options_(options) {}

  std::string_view name() const override { return "conv1d"; }

  Tensors forward(const Tensors& inputs) const override {
    const Tensor& x = inputs[0];
    const Tensor y = empty({x.size(0), frames(inputs), inputs[1].size(0)}, x.dtype(), x.device());
    run(&Backend::conv, dense(x), dense(inputs[1]), y, y);
    if (inputs[2].defined()) map_into(y, Formula::add, {y, inputs[2]});
    return {y};
  }

  int64_t flops(const Tensors& inputs) const override {
    return 2 * inputs[0].size(0) * frames(inputs) * inputs[1].numel();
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
    if (args.needs(2)) grads[2] = sum_to(dy, args.shape(2), dy.dtype());
    return grads;
  }

 private:
  int64_t frames(const Tensors& inputs) const {
    return conv_output_length(inputs[0].size(1), inputs[1].size(2), options_);
  }

  void run(void (Backend::*kernel)(const ConvArgs&), const Tensor& x, const Tensor& weight,
           const Tensor& y, const Tensor& written) const {
    if (x.numel() == 0 || y.numel() == 0) return fill(written, 0);
    (backend_of(x).*kernel)({view_of(x, x.shape()), view_of(weight, weight.shape()),
                             view_of(y, y.shape()), options_.stride, options_.padding,
                             options_.dilation, options_.groups});
  }

  ConvOptions options_;
};

}  // namespace

int64_t conv_output_length(int64_t length, int64_t taps, const ConvOptions& options) {
  const auto [stride, padding, dilation, groups] = options;
  if (std::min({taps, stride, dilation, groups, padding + 1}) < 1 ||
      std::max({taps, stride, dilation, padding}) > INT32_MAX) {
    fail("conv1d: taps ", taps, ", stride ", stride, ", dilation ", dilation, " and groups ",
         groups, " must be positive, padding ", padding, " not negative, and all below 2^31");
  }
  const int64_t room = length + 2 * padding - dilation * (taps - 1) - 1;
  return room < 0 ? 0 : room / stride + 1;
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  check_same_floats("conv1d", x, {weight, bias});
  check_rank("conv1d", x, 3, "an input of [batch, time, channels]");
  check_rank("conv1d", weight, 3, "a weight of [out, in / groups, taps]");
  const int64_t frames = conv_output_length(x.size(1), weight.size(2), options);
  if (x.size(2) % options.groups != 0 || x.size(2) / options.groups != weight.size(1) ||
      weight.size(0) % options.groups != 0) {
    fail("conv1d: input ", x.shape(), " does not fit weight ", weight.shape(), " in ",
         options.groups,
         " groups: inputs are [batch, time, channels], and groups must divide both channel counts");
  }
  if (bias.defined() && bias.shape() != Shape{weight.size(0)}) {
    fail("conv1d: bias ", bias.shape(), " does not fit weight ", weight.shape());
  }
  if (frames == 0)
    fail("conv1d: input ", x.shape(), " is too short in time for weight ", weight.shape());
  return apply_op(Conv1d(options), {x, weight, bias})[0];
}

}  // namespace encore
