#pragma once

#include <encore/nn/linear.h>
#include <encore/nn/weights/config.h>

namespace encore::internal {

/// How transformers starts a layer: small normal weights, and no bias yet.
inline nn::Init standard_weights(const nn::Config& config) {
  return nn::init::normal(config.number("initializer_range", 0.02));
}

inline nn::LinearOptions standard_linear(const nn::Config& config, bool bias = true) {
  return {bias, standard_weights(config), nn::init::constant(0)};
}

/// A layer's input if a hook will ask for it. Otherwise the layer may free it before it ends.
inline Tensor kept_for_hooks(const nn::Hookable& layer, const Tensor& input) {
  return layer.has_hooks() ? input : Tensor();
}

}  // namespace encore::internal
