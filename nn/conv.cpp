#include <utility>

#include <encore/nn/conv.h>
#include <encore/nn/internal/layers.h>

namespace encore::nn {
namespace {

Init or_fan_in(const Init& given, const Shape& weight) {
  return given ? given : init::fan_in(weight.with(0, 1).numel());
}

Parameter make_weight(Module* owner, int axes, int64_t in, int64_t out, int64_t taps,
                      const ConvLayerOptions& options) {
  if (options.groups < 1 || in % options.groups != 0 || out % options.groups != 0) {
    fail("a convolution's ", options.groups, " groups must divide both ", in, " and ", out,
         " channels");
  }
  Shape shape{out, in / options.groups, taps};
  if (axes == 2) shape.push_back(taps);
  return {owner, "weight", shape, or_fan_in(options.weight_init, shape)};
}

}  // namespace

template <int Axes>
Conv<Axes>::Conv(Module* parent, std::string name, int64_t in, int64_t out, int64_t taps,
                 const ConvLayerOptions& options)
    : Hookable(parent, std::move(name)),
      weight(make_weight(this, Axes, in, out, taps, options)),
      bias(options.bias
               ? Parameter(this, "bias", {out}, or_fan_in(options.bias_init, weight.shape()))
               : Parameter()),
      options_{options.stride, options.padding, options.dilation, options.groups} {}

template <int Axes>
Tensor Conv<Axes>::operator()(const Tensor& x) const {
  const Tensor y = internal::in_layer(*this, [&] {
    if (Axes == 1) return conv1d(x, weight, bias, options_);
    const auto [stride, padding, dilation, groups] = options_;
    return conv2d(x, weight, bias,
                  {{stride, stride}, {padding, padding}, {dilation, dilation}, groups});
  });
  return hooked(x, y);
}

template <int Axes>
int64_t Conv<Axes>::output_length(int64_t length) const {
  return conv_output_length(length, weight.size(2), options_);
}

template <int Axes>
ConvTranspose<Axes>::ConvTranspose(Module* parent, std::string name, int64_t in, int64_t out,
                                   int64_t taps, const ConvTransposeLayerOptions& options)
    : Hookable(parent, std::move(name)),
      weight(make_weight(this, Axes, /*in=*/out, /*out=*/in, taps, {.groups = options.groups})),
      bias(options.bias ? Parameter(this, "bias", {out}, or_fan_in({}, weight.shape()))
                        : Parameter()),
      options_{options.stride, options.padding, options.output_padding, options.groups,
               options.dilation} {}

template <int Axes>
Tensor ConvTranspose<Axes>::operator()(const Tensor& x) const {
  const Tensor y = internal::in_layer(*this, [&] {
    if (Axes == 1) return conv_transpose1d(x, weight, bias, options_);
    const auto [stride, padding, extra, groups, dilation] = options_;
    return conv_transpose2d(
        x, weight, bias,
        {{stride, stride}, {padding, padding}, {extra, extra}, groups, {dilation, dilation}});
  });
  return hooked(x, y);
}

template class ConvTranspose<1>;
template class ConvTranspose<2>;
template class Conv<1>;
template class Conv<2>;

}  // namespace encore::nn
