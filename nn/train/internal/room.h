#pragma once

#include <string>

#include <encore/nn/module.h>
#include <encore/nn/train/optimizer.h>

namespace encore::internal {

/// If the device's limit is below what the weights, the optimizer's state and the gradients need
/// together, a message that says so and what would help. Else empty. It assumes that the loss
/// depends on every trainable parameter. With `dense_gradients`, an embedding's gradient counts in
/// full.
std::string lack_of_room(const nn::Module& model, const nn::Optimizer& optimizer,
                         bool dense_gradients);

}  // namespace encore::internal
