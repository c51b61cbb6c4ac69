#pragma once

#include <encore/core/internal/tensor_data.h>

namespace encore::internal {

/// Makes every handle of a module's tensor show `value`, which nothing else may use afterwards.
inline void replace_value(const Tensor& target, const Tensor& value) {
  data_of(target).storage = data_of(value).storage;
  data_of(target).layout = data_of(value).layout;
}

}  // namespace encore::internal
