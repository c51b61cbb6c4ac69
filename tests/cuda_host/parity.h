#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>
#include <vector>

#include <doctest/doctest.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/tests/cuda_host/thread_order.h>

// Calls kernels directly, at sizes and alignments chosen to reach each path of the CUDA ones.

namespace encore::test {

[[maybe_unused]] constexpr std::array float_dtypes{DType::f32, DType::bf16, DType::f16};

/// Makes a kernel's views on one device. The same calls give the same inputs on every device.
class Trial {
 public:
  explicit Trial(Device device) : device_(device) {}

  internal::Backend* operator->() const { return &internal::backend_of(device_); }

  std::vector<float> noise(int64_t count, float deviation = 1) {
    std::vector<float> values(count);
    std::normal_distribution<float> normal(0, deviation);
    for (float& value : values) value = normal(random_);
    return values;
  }
  std::vector<int64_t> integers(int64_t count, int64_t low, int64_t high) {
    std::vector<int64_t> values(count);
    for (int64_t& value : values) value = std::uniform_int_distribution(low, high)(random_);
    return values;
  }

  template <class T>
  internal::View input(const std::vector<T>& values, const Shape& shape, DType dtype) {
    const Tensor converted = internal::copy_as(tensor(values, shape, cpu()), dtype);
    return internal::view_of(held_.emplace_back(internal::transfer(converted, device_)));
  }
  internal::View input(const Shape& shape, DType dtype) {
    return input(noise(shape.numel()), shape, dtype);
  }
  /// Starts `skip` elements into an allocation that ends where the view does.
  internal::View strided_input(const Shape& shape, const Shape& strides, DType dtype,
                               int64_t skip = 0) {
    int64_t size = skip + 1;
    for (int dim = 0; dim < shape.rank(); ++dim) size += (shape[dim] - 1) * strides[dim];
    auto* start = static_cast<char*>(input({size}, dtype).data);
    return {start + skip * size_of(dtype), dtype, shape, strides};
  }
  /// Counts the latest input as a result too.
  internal::View updated(const internal::View& latest) {
    results_.push_back(held_.back());
    return latest;
  }
  /// Starts as a value that no kernel gives, so an element left out shows.
  internal::View output(const Shape& shape, DType dtype) {
    return updated(input(std::vector<float>(shape.numel(), 77), shape, dtype));
  }
  /// For a kernel's own use.
  internal::View workspace(const Shape& shape) {
    return internal::view_of(held_.emplace_back(empty(shape, DType::i64, device_)));
  }

  Tensors results() const {
    Tensors copies;
    for (const Tensor& x : results_) {
      copies.push_back(device_ == cpu() ? x : internal::transfer(x, cpu()));
    }
    return copies;
  }

 private:
  Device device_;
  std::mt19937 random_{7};
  Tensors held_, results_;
};

/// The largest difference, as a share of the largest finite value expected.
inline double parity_error(const Tensor& actual, const Tensor& expected) {
  const auto got = actual.to_vector<double>(), wanted = expected.to_vector<double>();
  double scale = 1e-30, worst = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(wanted[i])) scale = std::max(scale, std::abs(wanted[i]));
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    const double difference = std::abs(got[i] - wanted[i]);
    worst = std::isnan(difference) ? INFINITY : std::max(worst, difference);
  }
  return worst / scale;
}

/// `dtype` is the narrowest float that the kernels store: results may be off by one step of it.
/// They must have the same bits whichever way round the threads run.
inline void check_against_cpu(DType dtype, const std::function<void(Trial&)>& kernels) {
  const auto results_on = [&](Device device, const char* order) {
    const ThreadOrder scope(order);
    Trial trial(device);
    kernels(trial);
    return trial.results();
  };
  const Tensors expected = results_on(cpu(), "forward");
  const Tensors forward = results_on(cuda(), "forward"), reversed = results_on(cuda(), "reversed");
  const double half_step = dtype == DType::bf16 ? 0x1p-7 : 0x1p-10;
  const double tolerance = is_half(dtype) ? half_step : 1e-5;
  REQUIRE(!expected.empty());
  for (size_t i = 0; i < expected.size(); ++i) {
    INFO("result ", i, " of shape ", to_string(expected[i].shape()), " in ", to_string(dtype));
    const bool is_exact = !is_floating(expected[i].dtype());
    CHECK(parity_error(forward[i], expected[i]) <= (is_exact ? 0 : tolerance));
    CHECK((to_bytes(forward[i]) == to_bytes(reversed[i])));
  }
}

}  // namespace encore::test
