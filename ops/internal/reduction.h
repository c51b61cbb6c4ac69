#pragma once

#include <bitset>

#include <encore/core/internal/kernel_args.h>
#include <encore/core/tensor.h>

// Reductions for the ops to use. All but the last are below the tape.

namespace encore::internal {

using DimSet = std::bitset<Shape::max_rank>;

/// The dimensions in `list`, each of which must exist and be named once.
DimSet checked_dims(std::string_view op, const Shape& list, int rank);

/// Reduces over `dims`, which stay, with size 1. A sum of nothing is `0 / divisor`.
Tensor reduce_dims(const Tensor& x, DimSet dims, ReduceArgs::Kind kind, DType dtype,
                   double divisor = 1);

/// Undoes broadcasting for a gradient. `x` itself if it has that shape.
Tensor sum_to(const Tensor& x, const Shape& shape, DType dtype);

/// The sum of all of `x`, divided by `count`.
Tensor mean_over(const Tensor& x, int64_t count);

}  // namespace encore::internal
