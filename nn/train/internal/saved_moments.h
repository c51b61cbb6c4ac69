#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <encore/nn/train/communicator.h>
#include <encore/nn/train/optimizer.h>
#include <encore/nn/weights/internal/safetensors_writer.h>

// The optimizer's moments in a saved run. The file has each whole, whether or not the replicas
// shard them, and no replica holds more than a part of another's. `names` are those of the
// optimizer's parameters. Only those that it has updated have moments in the file.

namespace encore::internal {

/// With a sharded optimizer, every replica must write each source, in the order of their names.
TensorSources moments_to_save(const nn::Optimizer& optimizer, const std::vector<std::string>& names,
                              nn::Communicator& replicas);

/// Every replica calls it, and the first reads the file.
void read_moments(const std::filesystem::path& file, const nn::Optimizer& optimizer,
                  const std::vector<std::string>& names, nn::Communicator& replicas);

}  // namespace encore::internal
