#include <algorithm>
#include <numeric>

#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/nn/train/internal/norm_meter.h>

namespace encore::internal {
namespace {

constexpr int64_t chunk = 1 << 20;

template <class T>
double total_of(const Tensor& sums) {
  const std::vector<T> parts = sums.to_vector<T>();
  return std::accumulate(parts.begin(), parts.end(), 0.0);
}

}  // namespace

NormMeter::NormMeter(Tensors parameters) : parameters_(std::move(parameters)) {
  if (parameters_.empty()) return;
  int64_t largest = 0;
  int64_t chunks = 0;
  DType dtype = DType::f32;
  for (const Tensor& parameter : parameters_) {
    largest = std::max(largest, parameter.numel());
    chunks += ceil_div(parameter.numel(), chunk);
    dtype = promote(dtype, parameter.dtype());
  }
  squares_ = empty({std::min(largest, chunk)}, dtype, parameters_[0].device());
  sums_ = empty({chunks}, dtype, parameters_[0].device());
}

double NormMeter::sum_of_squares() const {
  int64_t chunks = 0;
  for (const Tensor& parameter : parameters_) {
    const Tensor grad = parameter.grad();
    for (int64_t done = 0; grad.defined() && done < grad.numel(); done += chunk) {
      const int64_t count = std::min(chunk, grad.numel() - done);
      const Tensor part = strided(grad, {count}, {1}, done);
      const Tensor squares = strided(squares_, {count}, {1});
      map_into(squares, Formula::multiply, {part, part});
      backend_of(grad).reduce({ReduceArgs::Kind::sum, view_of(squares, {1, count, 1}),
                               view_of(strided(sums_, {1, 1}, {1, 1}, chunks++))});
    }
  }
  if (chunks == 0) return 0;
  const Tensor sums = strided(sums_, {chunks}, {1});
  return sums.dtype() == DType::f64 ? total_of<double>(sums) : total_of<float>(sums);
}

double clipping_factor(double norm, double limit) {
  constexpr double guard = 1e-6;  // as in PyTorch
  return std::min(1.0, limit / (norm + guard));
}

}  // namespace encore::internal
