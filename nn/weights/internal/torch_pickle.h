#pragma once

// What the objects in a PyTorch checkpoint's pickle mean.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include <encore/core/dtype.h>
#include <encore/core/shape.h>
#include <encore/nn/weights/internal/pickle.h>

namespace encore::internal {

struct TorchType {
  /// Globals: the dtype, and its storage class if it has one.
  std::string_view name, storage;
  int64_t bytes;
  /// Absent if encore lacks it.
  std::optional<DType> dtype{};
};

/// The pickle's reference to a block of data.
struct TorchStorage {
  std::string key;
  const TorchType* type;
};

/// A view of a storage, not yet checked against it. The offset and strides count elements.
struct TorchView {
  std::string storage;
  const TorchType* type;
  int64_t offset;
  Shape shape, strides;
};

/// Whether a global is one of those that describe dense tensors.
bool is_torch_global(std::string_view name);

TorchStorage storage_of(const PickleValue& persistent);

/// The tensors of the dict `root`, or of its `state_dict` if it has one. Other values are left out.
std::map<std::string, TorchView> state_dict_of(const PickleValue& root);

}  // namespace encore::internal
