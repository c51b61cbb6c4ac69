#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include <encore/core/tensor.h>

namespace encore {

using TensorMap = std::map<std::string, Tensor>;

/// Replaces `path` only once the whole file is written.
void save_safetensors(const std::filesystem::path& path, const TensorMap& tensors);
TensorMap load_safetensors(const std::filesystem::path& path, Device device = default_device());

/// A safetensors file whose header has been checked against its size. Tensors are read on demand.
class SafetensorsFile {
 public:
  struct Entry {
    /// As the file spells it, since it may hold types that encore lacks.
    std::string dtype;
    Shape shape;
    int64_t offset, bytes;
  };

  explicit SafetensorsFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  const std::map<std::string, Entry>& entries() const { return entries_; }
  /// An error for a type that encore lacks.
  DType dtype(const std::string& name) const;
  Tensor read(const std::string& name, Device device = default_device()) const;

 private:
  std::filesystem::path path_;
  std::map<std::string, Entry> entries_;
};

}  // namespace encore
