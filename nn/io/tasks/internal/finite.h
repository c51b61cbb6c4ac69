#pragma once

#include <encore/core/tensor.h>
#include <encore/ops/compare.h>
#include <encore/ops/reduce.h>

namespace encore::io::detail {

/// A model's outputs, or an error if they would pass nonsense off as a result.
inline Tensor checked_outputs(const Tensor& outputs) {
  if (outputs.device() != meta() && !all(isfinite(outputs)).item<bool>()) {
    fail(
        "the model's outputs hold NaN or an infinity: its weights may be from a run that "
        "diverged; ",
        "if it runs in fp16, try bf16 or f32");
  }
  return outputs;
}

}  // namespace encore::io::detail
