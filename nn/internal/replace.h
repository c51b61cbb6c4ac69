#pragma once

#include <encore/core/internal/tensor_data.h>

namespace encore::internal {

/// Makes every handle of a module's tensor show `value`, which nothing else may use afterwards.
inline void replace_value(const Tensor& target, const Tensor& value) {
  target.data().storage = value.data().storage;
  target.data().layout = value.data().layout;
}

}  // namespace encore::internal
