#pragma once

#include <array>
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

/// The names of a model's weights in one format: a whole file, or else an index of shards.
struct WeightNames {
  const char *whole, *index;
};
/// In order of preference.
inline constexpr std::array<WeightNames, 2> weight_names{{
    {"model.safetensors", "model.safetensors.index.json"},
    {"pytorch_model.bin", "pytorch_model.bin.index.json"},
}};

/// The tensors of a weights file, or of a model folder's weights, whole or in shards. A file's
/// content tells safetensors from a PyTorch checkpoint.
StoredTensors open_weights(const std::filesystem::path& path);

/// Whether a folder has a weights file in any format, readable here or not.
bool has_weights(const std::filesystem::path& folder);

}  // namespace encore::internal
