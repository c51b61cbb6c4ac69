#include <utility>

#include <encore/nn/internal/layers.h>
#include <encore/nn/norm.h>
#include <encore/ops/norm.h>

namespace encore::nn {

LayerNorm::LayerNorm(Module* parent, std::string name, int64_t channels, double epsilon)
    : Hookable(parent, std::move(name)),
      weight(this, "weight", {channels}, init::constant(1)),
      bias(this, "bias", {channels}, init::constant(0)),
      epsilon_(epsilon) {}

Tensor LayerNorm::operator()(const Tensor& x) const {
  return hooked(x,
                internal::in_layer(*this, [&] { return layer_norm(x, weight, bias, epsilon_); }));
}

RmsNorm::RmsNorm(Module* parent, std::string name, int64_t channels, double epsilon)
    : Hookable(parent, std::move(name)),
      weight(this, "weight", {channels}, init::constant(1)),
      epsilon_(epsilon) {}

Tensor RmsNorm::operator()(const Tensor& x) const {
  return hooked(x, internal::in_layer(*this, [&] { return rms_norm(x, weight, epsilon_); }));
}

GroupNorm::GroupNorm(Module* parent, std::string name, int64_t groups, int64_t channels,
                     double epsilon)
    : Hookable(parent, std::move(name)),
      weight(this, "weight", {channels}, init::constant(1)),
      bias(this, "bias", {channels}, init::constant(0)),
      groups_(groups),
      epsilon_(epsilon) {}

Tensor GroupNorm::operator()(const Tensor& x, const Lengths& lengths) const {
  return hooked(x, internal::in_layer(*this, [&] {
                  return group_norm(x, groups_, weight, bias, epsilon_, lengths);
                }));
}

}  // namespace encore::nn
