#pragma once

#include <cstdint>
#include <map>
#include <string>

#include <encore/nn/internal/byte_reader.h>
#include <encore/nn/weights/internal/torch_pickle.h>

namespace encore::internal {

/// Bytes that are known to lie inside the file.
struct ByteRange {
  int64_t offset, bytes;
};

struct TorchContents {
  std::map<std::string, TorchView> views;
  /// By key. It has every storage that a view names.
  std::map<std::string, ByteRange> storages;
};

/// Whether the file starts as either of the forms that `torch.save` writes.
bool starts_as_torch_file(ByteReader& file);

/// Reads all but the tensors' data. Errors leave it to the caller to name the file.
TorchContents read_torch_contents(ByteReader& file);

}  // namespace encore::internal
