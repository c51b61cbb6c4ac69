#include <utility>

#include <encore/nn/conv.h>

namespace encore::nn {
namespace {

Parameter make_weight(Module* owner, int axes, int64_t in, int64_t out, int64_t taps,
                      const ConvLayerOptions& options) {
  if (options.groups < 1 || in % options.groups != 0 || out % options.groups != 0) {
    fail("a convolution's ", options.groups, " groups must divide both ", in, " and ", out,
         " channels");
  }
  Shape shape{out, in / options.groups, taps};
  if (axes == 2) shape.push_back(taps);
  return {owner, "weight", shape,
          options.weight_init ? options.weight_init : init::fan_in(shape.with(0, 1).numel())};
}

}  // namespace

template <int Axes>
Conv<Axes>::Conv(Module* parent, std::string name, int64_t in, int64_t out, int64_t taps,
                 const ConvLayerOptions& options)
    : Module(parent, std::move(name)),
      weight(make_weight(this, Axes, in, out, taps, options)),
      bias(options.bias
               ? Parameter(this, "bias", {out}, init::fan_in(weight.shape().with(0, 1).numel()))
               : Parameter()),
      options_{options.stride, options.padding, options.dilation, options.groups} {}

template <int Axes>
Tensor Conv<Axes>::operator()(const Tensor& x) const {
  if (Axes == 1) return conv1d(x, weight, bias, options_);
  const auto [stride, padding, dilation, groups] = options_;
  return conv2d(x, weight, bias,
                {{stride, stride}, {padding, padding}, {dilation, dilation}, groups});
}

template <int Axes>
int64_t Conv<Axes>::output_length(int64_t length) const {
  return conv_output_length(length, weight.size(2), options_);
}

template class Conv<1>;
template class Conv<2>;

}  // namespace encore::nn
