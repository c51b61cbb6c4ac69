#pragma once

#include <cstdint>
#include <optional>

#include <encore/core/tensor.h>

// Picking by index. Indices are integer tensors, on the data's device or on the CPU. One that is
// out of range, as any negative one is, gives an error. Gradients are summed in a fixed order.

namespace encore {

/// Along dimension 1, `result[i][j][k] = x[i][index[i][j][k]][k]`, and likewise along others.
Tensor gather(const Tensor& x, int dim, const Tensor& index);
/// The positions `index`, of any shape, of one dimension, whose place that shape takes.
Tensor index_select(const Tensor& x, int dim, const Tensor& index);
/// The rows `ids` of `table` [count, size]. The row `padding_id` gets no gradient.
Tensor embedding(const Tensor& ids, const Tensor& table, std::optional<int64_t> padding_id = {});
Tensor one_hot(const Tensor& ids, int64_t classes, DType dtype = DType::f32);

}  // namespace encore
