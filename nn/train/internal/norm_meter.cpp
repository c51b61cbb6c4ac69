#include <algorithm>
#include <numeric>

#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/nn/train/internal/norm_meter.h>

namespace encore::internal {
namespace {

constexpr int64_t least_part = 2048, most_parts = 1024, most_held = 64;

template <class T>
std::vector<double> read_as(const Tensor& x) {
  const std::vector<T> values = x.to_vector<T>();
  return {values.begin(), values.end()};
}

}  // namespace

NormMeter::NormMeter(Tensors parameters) : parameters_(std::move(parameters)) {
  if (parameters_.empty()) return;
  DType dtype = DType::f32;
  for (const Tensor& parameter : parameters_) {
    parts_ += ceil_div(parameter.numel(), least_part);
    dtype = promote(dtype, parameter.dtype());
  }
  parts_ = std::min(parts_, most_parts);
  values_ = empty({parts_ + most_held}, dtype, parameters_[0].device());
}

bool NormMeter::hold(const Tensor& value) {
  if (!values_.defined() || held_ == most_held || value.device() != values_.device() ||
      promote(value.dtype(), values_.dtype()) != values_.dtype()) {
    return false;
  }
  map_into(strided(values_, {1}, {1}, parts_ + held_), Formula::copy, {strided(value, {1}, {1})});
  ++held_;
  return true;
}

NormMeter::Reading NormMeter::read() const {
  std::vector<View> grads;
  for (const Tensor& parameter : parameters_) {
    const Tensor grad = parameter.grad();
    if (grad.defined() && grad.numel() > 0) grads.push_back(view_of(grad, {grad.numel()}));
  }
  const int64_t parts = grads.empty() ? 0 : parts_;
  if (parts + held_ == 0) return {};
  if (parts > 0) backend_of(values_).sum_squares({grads, view_of(strided(values_, {parts}, {1}))});
  const Tensor wanted = strided(values_, {parts + held_}, {1}, parts_ - parts);
  // Reading floats as doubles would allocate.
  const std::vector<double> values =
      wanted.dtype() == DType::f64 ? read_as<double>(wanted) : read_as<float>(wanted);
  const auto held = values.begin() + parts;
  return {std::accumulate(values.begin(), held, 0.0), {held, values.end()}};
}

double clipping_factor(double norm, double limit) {
  constexpr double guard = 1e-6;  // as in PyTorch
  return std::min(1.0, limit / (norm + guard));
}

}  // namespace encore::internal
