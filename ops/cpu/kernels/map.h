#pragma once

#include <array>

#include <encore/ops/cpu/kernels/backend.h>

namespace encore::internal::cpu_kernels {

template <class T>
using Inputs = std::array<const T*, max_operands>;
/// Applies a formula to dense lines. `out` may be one of them.
template <class T>
using LineFunction = void (*)(int64_t count, T* out, const Inputs<T>& in);

template <class T>
LineFunction<T> line_function(Formula formula);

}  // namespace encore::internal::cpu_kernels
