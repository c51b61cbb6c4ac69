#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include <encore/core/tensor.h>
#include <encore/nn/weights/safetensors.h>

namespace encore {

/// Reads a dict of tensors that `torch.save` wrote, or the `state_dict` inside a Lightning
/// checkpoint. Nothing in the file is executed: a Python object other than a tensor or a container
/// is an error. Tied tensors come back as one tensor; other views are copied.
TensorMap load_torch_file(const std::filesystem::path& path, Device device = default_device());

/// A PyTorch checkpoint whose tensors have been checked against its size. They are read on demand.
class TorchFile {
 public:
  struct Entry {
    /// As PyTorch spells it.
    std::string type_name;
    /// Absent for a type that encore lacks.
    std::optional<DType> dtype;
    /// Strides count elements.
    Shape shape, strides;
    /// The part of the file from the first element to the last.
    int64_t offset, bytes;
    /// The first of the names that this very view has in the file.
    std::string first_name;
  };

  explicit TorchFile(std::filesystem::path path);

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
