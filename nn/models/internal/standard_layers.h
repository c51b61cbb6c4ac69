#pragma once

#include <encore/nn/linear.h>
#include <encore/nn/weights/config.h>

// How transformers starts a layer: small normal weights, and no bias yet.

namespace encore::internal {

inline nn::Init standard_weights(const nn::Config& config) {
  return nn::init::normal(config.number("initializer_range", 0.02));
}

inline nn::LinearOptions standard_linear(const nn::Config& config, bool bias = true) {
  return {bias, standard_weights(config), nn::init::constant(0)};
}

}  // namespace encore::internal
