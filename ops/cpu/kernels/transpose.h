#pragma once

#include <cstdint>

namespace encore::internal::cpu_kernels {

/// `to[j, i] = from[i, j]` for `i < rows` and `j < columns`, or with `Adds`, `+=`.
template <bool Adds = false, class T>
void transpose(int64_t rows, int64_t columns, const T* from, int64_t from_stride, T* to,
               int64_t to_stride);

}  // namespace encore::internal::cpu_kernels
