#include <utility>

#include <encore/nn/conv.h>

namespace encore::nn {
namespace {

Shape weight_shape(int64_t in, int64_t out, int64_t taps, int64_t groups) {
  if (groups < 1 || in % groups != 0 || out % groups != 0) {
    fail("Conv1d: ", groups, " groups must divide both ", in, " and ", out, " channels");
  }
  return {out, in / groups, taps};
}

}  // namespace

Conv1d::Conv1d(Module* parent, std::string name, int64_t in, int64_t out, int64_t taps,
               const Conv1dOptions& options)
    : Module(parent, std::move(name)),
      weight(this, "weight", weight_shape(in, out, taps, options.groups),
             options.weight_init
                 ? options.weight_init
                 : init::fan_in(weight_shape(in, out, taps, options.groups).with(0, 1).numel())),
      bias(options.bias ? Parameter(this, "bias", {out}, init::fan_in(weight.size(1) * taps))
                        : Parameter()),
      options_{options.stride, options.padding, options.dilation, options.groups} {}

Tensor Conv1d::operator()(const Tensor& x) const { return conv1d(x, weight, bias, options_); }

int64_t Conv1d::output_length(int64_t length) const {
  return conv_output_length(length, weight.size(2), options_);
}

}  // namespace encore::nn
