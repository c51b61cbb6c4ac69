#pragma once

#include <encore/core/tensor.h>

// New tensors. `tensor` and `empty` are in core/tensor.h. Random ones draw from
// `default_generator()`.

namespace encore {

Tensor full(const Shape& shape, double value, DType dtype = DType::f32,
            Device device = default_device());
Tensor zeros(const Shape& shape, DType dtype = DType::f32, Device device = default_device());
Tensor ones(const Shape& shape, DType dtype = DType::f32, Device device = default_device());
Tensor zeros_like(const Tensor& x);
Tensor ones_like(const Tensor& x);
/// A tensor of no dimensions.
Tensor scalar(double value, DType dtype = DType::f32, Device device = default_device());
Tensor eye(int64_t size, DType dtype = DType::f32, Device device = default_device());

/// 0, 1, ..., end - 1.
Tensor arange(int64_t end, DType dtype = DType::i64, Device device = default_device());
/// From `start` up to, or down to, but not including `end`. Fractions need a float dtype.
Tensor arange(double start, double end, double step = 1, DType dtype = DType::i64,
              Device device = default_device());

/// `steps` evenly spaced values, from `start` to `end`, both included.
Tensor linspace(double start, double end, int64_t steps, DType dtype = DType::f32,
                Device device = default_device());

/// Uniform in [0, 1).
Tensor rand(const Shape& shape, DType dtype = DType::f32, Device device = default_device());
/// Standard normal.
Tensor randn(const Shape& shape, DType dtype = DType::f32, Device device = default_device());
Tensor uniform(const Shape& shape, double low, double high, DType dtype = DType::f32,
               Device device = default_device());
Tensor normal(const Shape& shape, double mean, double deviation, DType dtype = DType::f32,
              Device device = default_device());
/// i64 in [low, high).
Tensor randint(int64_t low, int64_t high, const Shape& shape, Device device = default_device());

/// Draws `count` indices, as i64, from each row of `weights`, which is [classes] or [rows, classes]
/// and need not sum to one. Checking the weights makes a GPU wait.
Tensor multinomial(const Tensor& weights, int64_t count, bool replacement = false);

}  // namespace encore
