#pragma once

#include <string_view>

#include <encore/core/internal/kernel_args.h>
#include <encore/core/tensor.h>

namespace encore::internal {

/// For dense tensors. `index` has the shape of `picked`, or else all lines of the table share it.
IndexArgs index_arguments(const Tensor& table, int dim, const Tensor& index, bool shared,
                          const Tensor& picked);

/// `gather`, for dense i64 indices on the device that are known to be in range. Checking them would
/// make a GPU wait. Their shape is that of `x` outside `dim`, which is not negative.
Tensor gather_unchecked(std::string_view name, const Tensor& x, int dim, const Tensor& index);

/// The part of `x` that `index` covers outside `dim`, as `gather` and `scatter` define it.
Tensor covered_part(std::string_view op, const Tensor& x, int dim, const Shape& index);

}  // namespace encore::internal
