#pragma once

#include <concepts>
#include <string_view>

#include <encore/core/tensor.h>

namespace encore {

/// A sum of products in Einstein's notation, such as `"bqd,bkd->bqk"`. A letter names a dimension,
/// and `...` any others, which broadcast. Without `->`, the result has the letters that occur once,
/// in alphabetical order. Operands are multiplied from left to right, each pair as one `matmul`.
Tensor einsum(std::string_view equation, const Tensors& operands);

template <std::derived_from<Tensor>... More>
Tensor einsum(std::string_view equation, const Tensor& first, const More&... more) {
  return einsum(equation, Tensors{first, more...});
}

}  // namespace encore
