#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <ostream>
#include <string>

#include <encore/core/tensor.h>

namespace encore::internal {

/// A tensor to save, which need not be anywhere whole.
struct TensorSource {
  DType dtype;
  Shape shape;
  /// Writes its bytes in row-major order.
  std::function<void(std::ostream&)> write;
};
using TensorSources = std::map<std::string, TensorSource>;

TensorSource source_of(const Tensor& x);

/// As `save_safetensors`. Sources of one width are written in the order of their names.
void write_safetensors(const std::filesystem::path& path, const TensorSources& tensors);

}  // namespace encore::internal
