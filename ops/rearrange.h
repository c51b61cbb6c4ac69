#pragma once

#include <cstdint>
#include <optional>

#include <encore/core/tensor.h>
#include <encore/ops/reduce.h>

namespace encore {

// Moving, repeating and masking elements. A result that changes nothing may be `x` itself.

/// Zeroes what is above, or below, a diagonal of the last two dimensions. Diagonal 1 is just above
/// the main one.
Tensor tril(const Tensor& x, int64_t diagonal = 0);
Tensor triu(const Tensor& x, int64_t diagonal = 0);

/// Reverses the named dimensions.
Tensor flip(const Tensor& x, const Dims& dims);
/// Moves elements on by a shift for each of `dims`; those that pass the end come round. With no
/// `dims`, it rolls the elements in row-major order.
Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims = {});

/// Tiles `x` that many times along each dimension. Extra counts add dimensions in front.
Tensor repeat(const Tensor& x, const Shape& counts);
/// Repeats each position of `dim` in place: `1 2` becomes `1 1 2 2`. With no `dim`, it flattens.
Tensor repeat_interleave(const Tensor& x, int64_t repeats, std::optional<int> dim = {});
/// The same with a count for each position. The counts decide the shape, so for a dry run they must
/// be on the CPU.
Tensor repeat_interleave(const Tensor& x, const Tensor& repeats, std::optional<int> dim = {});

}  // namespace encore
