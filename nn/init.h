#pragma once

#include <functional>

#include <encore/core/tensor.h>

namespace encore::nn {

/// Makes a parameter's first value. A module keeps it, so that a model built on `meta()` can be
/// given values later.
using Init = std::function<Tensor(const Shape& shape, Device device)>;

namespace init {

Init constant(double value);
Init uniform(double low, double high);
Init normal(double deviation);
/// Uniform within ±1/√fan_in: PyTorch's default for linear and convolutional layers.
Init fan_in(int64_t inputs);

}  // namespace init
}  // namespace encore::nn
