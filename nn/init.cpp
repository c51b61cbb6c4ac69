#include <algorithm>
#include <cmath>

#include <encore/nn/init.h>
#include <encore/ops/creation.h>

namespace encore::nn::init {

Init constant(double value) {
  return [=](const Shape& shape, Device device) { return full(shape, value, DType::f32, device); };
}

Init uniform(double low, double high) {
  return [=](const Shape& shape, Device device) {
    return encore::uniform(shape, low, high, DType::f32, device);
  };
}

Init normal(double deviation) {
  return [=](const Shape& shape, Device device) {
    return encore::normal(shape, 0, deviation, DType::f32, device);
  };
}

Init fan_in(int64_t inputs) {
  const double bound = 1 / std::sqrt(static_cast<double>(std::max<int64_t>(inputs, 1)));
  return uniform(-bound, bound);
}

}  // namespace encore::nn::init
