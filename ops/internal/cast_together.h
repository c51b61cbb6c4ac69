#pragma once

#include <encore/core/tensor.h>

namespace encore::internal {

/// In its scope, on this thread, the first cast of any of some weights to a half makes them all, in
/// one kernel. Each waits for its own op, so the tape is the same as without. Of nested scopes,
/// the outermost that has any weights counts.
class CastTogether {
 public:
  [[nodiscard]] explicit CastTogether(Tensors weights);
  ~CastTogether();
  CastTogether(const CastTogether&) = delete;
  CastTogether& operator=(const CastTogether&) = delete;

  /// A new dense tensor with `x`'s values.
  static Tensor copy_as(const Tensor& x, DType dtype);

 private:
  void cast_all(DType dtype);

  Tensors weights_, casts_;
};

}  // namespace encore::internal
