#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include <encore/core/tensor.h>

namespace encore::internal {

/// A tensor in a file, not yet read.
struct StoredTensor {
  std::string file;
  Shape shape;
  /// Throws for a type that encore lacks.
  std::function<DType()> dtype;
  std::function<Tensor(Device)> read;
};
using StoredTensors = std::map<std::string, StoredTensor>;

/// The tensors of a weights file, or of a model folder's weights, whole or in shards.
StoredTensors open_weights(const std::filesystem::path& path);

/// Whether a folder has a weights file in any format, readable here or not.
bool has_weights(const std::filesystem::path& folder);

}  // namespace encore::internal
