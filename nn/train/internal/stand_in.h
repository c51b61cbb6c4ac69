#pragma once

#include <any>
#include <vector>

#include <encore/core/tensor.h>

namespace encore::internal {

/// The one row that a replica keeps, to run when it has no other.
class StandIn {
 public:
  bool has_row() const { return row_.has_value(); }
  /// A row that is a `Tensor` or `Tensors` may be on a GPU, or a view of the whole dataset, so its
  /// values are copied to the host.
  void keep(const std::any& row);
  /// As it was given.
  std::any row() const;

 private:
  std::any row_;
  std::vector<Device> devices_;
};

}  // namespace encore::internal
