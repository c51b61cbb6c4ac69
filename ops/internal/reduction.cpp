#include <cmath>

#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/internal/reduction.h>

namespace encore::internal {
namespace {

/// `x` as dense [outer, reduced, inner]. Dimensions that are not neighbours cost a copy.
Tensor in_three_parts(const Tensor& x, DimSet dims) {
  Shape parts{1, 1, 1};
  int part = 0;
  bool neighbours = true;
  for (int dim = 0; dim < x.rank(); ++dim) {
    if (x.shape()[dim] == 1) continue;
    neighbours = neighbours && !(dims[dim] && part == 2);
    part = dims[dim] ? 1 : (part == 0 ? 0 : 2);
    parts[part] *= x.shape()[dim];
  }
  if (neighbours) return strided(dense(x), parts, dense_strides(parts));
  Shape shape;
  Shape strides;
  for (const bool reduced : {false, true}) {
    for (int dim = 0; dim < x.rank(); ++dim) {
      if (dims[dim] != reduced) continue;
      shape.push_back(x.shape()[dim]);
      strides.push_back(x.strides()[dim]);
    }
  }
  parts = {parts[0] * parts[2], parts[1], 1};
  return strided(dense(strided(x, shape, strides)), parts, dense_strides(parts));
}

}  // namespace

DimSet checked_dims(std::string_view op, const Shape& list, int rank) {
  DimSet dims;
  for (const int64_t dim : list) {
    const int index = normalize_dim(op, dim, rank);
    if (dims[index]) fail(op, ": dimension ", dim, " is named twice");
    dims.set(index);
  }
  return dims;
}

Tensor reduce_dims(const Tensor& x, DimSet dims, ReduceArgs::Kind kind, DType dtype,
                   double divisor) {
  Shape shape = x.shape();
  for (int dim = 0; dim < x.rank(); ++dim) shape[dim] = dims[dim] ? 1 : shape[dim];
  if (x.numel() == 0) return filled(shape, divisor == 0 ? NAN : 0, dtype, x.device());
  const Tensor source = in_three_parts(x, dims);
  Tensor out = empty(shape, dtype, x.device());
  backend_of(x).reduce(
      {kind, view_of(source), view_of(out, {source.size(0), source.size(2)}), divisor});
  return out;
}

Tensor sum_to(const Tensor& x, const Shape& shape, DType dtype) {
  if (x.shape() == shape) return x;
  DimSet dims;
  for (int dim = -1; dim >= -x.rank(); --dim) {
    dims[dim + x.rank()] = dim < -shape.rank() || shape[dim] != x.shape()[dim];
  }
  const bool only_ones = shape.numel() == x.numel();
  return strided(only_ones ? dense(x) : reduce_dims(x, dims, ReduceArgs::Kind::sum, dtype), shape,
                 dense_strides(shape));
}

}  // namespace encore::internal
