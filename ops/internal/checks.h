#pragma once

#include <string_view>

#include <encore/core/tensor.h>

// Checks that several families of ops share. Each error starts with the op's name.

namespace encore::internal {

void check_floating(std::string_view op, const Tensor& x);
/// `x` is a float tensor, and the defined ones among `others` have its dtype.
void check_same_floats(std::string_view op, const Tensor& x, std::initializer_list<Tensor> others);
void check_rank(std::string_view op, const Tensor& x, int rank, std::string_view layout);

/// A length in `[0, time]` for each row: `lengths` itself, or all `time` if it is empty.
Lengths checked_lengths(std::string_view op, const Lengths& lengths, int64_t batch, int64_t time);

/// `indices` as dense i64 on `device`, once each is known to be in `[0, count)` or `exempt`.
/// They are read on the host, so indices that start there spare a GPU the wait.
Tensor checked_indices(std::string_view op, const Tensor& indices, int64_t count, Device device,
                       int64_t exempt = 0);

}  // namespace encore::internal
