#pragma once

#include <type_traits>
#include <utility>

#include <encore/core/tensor.h>

namespace encore {

/// An argument of an element-wise op. A number takes the dtype of the tensors beside it, unless it
/// is a float beside integers, which gives f32.
struct TensorOrNumber {
  TensorOrNumber(Tensor value) : tensor(std::move(value)), dtype(tensor.dtype()) {}

  template <class Number>
  requires std::is_arithmetic_v<Number> TensorOrNumber(Number value)
      : number(static_cast<double>(value)),
        dtype(std::is_floating_point_v<Number> ? DType::f32
              : std::is_same_v<Number, bool>   ? DType::boolean
                                               : DType::i64) {
    if constexpr (std::is_integral_v<Number>) {
      if (static_cast<long double>(value) != number) {
        fail("the number ", value, " has more than 53 bits: pass it in a tensor");
      }
    }
  }

  Tensor tensor;
  double number = 0;
  DType dtype;
};

}  // namespace encore
