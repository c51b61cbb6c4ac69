#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <encore/core/tensor.h>

namespace encore::internal {

/// A tensor in a file, not yet read.
struct StoredTensor {
  std::string file;
  Shape shape;
  /// Throws for a type that encore lacks.
  std::function<DType()> dtype;
  std::function<Tensor(Device)> read;
  /// Reads from its `first` byte on. Null unless the file has it in row-major order.
  std::function<void(int64_t first, std::span<std::byte> bytes)> read_bytes{};

  /// Some of its elements, converted. It must have `read_bytes`, and be of floats.
  std::vector<std::byte> read_elements(int64_t first, int64_t count, DType as) const;
};
using StoredTensors = std::map<std::string, StoredTensor>;

/// Compared in f32, a part at a time where the files allow.
bool same_values(const StoredTensor& a, const StoredTensor& b);

/// The names of a model's weights in one format: a whole file, or else an index of shards.
struct WeightNames {
  const char *whole, *index;
};
/// In order of preference.
inline constexpr std::array<WeightNames, 2> weight_names{{
    {"model.safetensors", "model.safetensors.index.json"},
    {"pytorch_model.bin", "pytorch_model.bin.index.json"},
}};

/// The same for a PEFT adapter, and the file that marks its folder.
inline constexpr std::array adapter_weight_names{"adapter_model.safetensors", "adapter_model.bin"};
inline constexpr const char* adapter_config_file = "adapter_config.json";

/// The tensors of a weights file, or of a model folder's weights, whole or in shards. A file's
/// content tells safetensors from a PyTorch checkpoint.
StoredTensors open_weights(const std::filesystem::path& path);

/// The files that an index lists. A name that fails `is_plain` is an error.
std::set<std::string> shard_names(const std::filesystem::path& index,
                                  bool (*is_plain)(std::string_view));

/// The files that `open_weights` reads of a folder. It is an error if any is missing.
std::vector<std::filesystem::path> weight_files(const std::filesystem::path& folder);

/// Whether the name is that of weights in any format, readable here or not.
bool is_weight_file(const std::filesystem::path& path);
bool has_weights(const std::filesystem::path& folder);
/// As `nn::is_adapter`.
bool is_adapter_folder(const std::filesystem::path& folder);

/// True of a broken link too, which should be reported and not passed over.
bool is_there(const std::filesystem::path& path);
/// A folder's entries in order, without hidden ones such as macOS's `._NAME`. None for a file.
std::vector<std::filesystem::path> visible_files(const std::filesystem::path& folder);

}  // namespace encore::internal
