#include <algorithm>

#include <encore/core/error.h>
#include <encore/core/internal/offload/pieces.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/nn/train/internal/agreement.h>
#include <encore/nn/train/internal/saved_moments.h>
#include <encore/nn/train/internal/update.h>
#include <encore/nn/weights/internal/weight_files.h>

namespace encore::internal {
namespace {

constexpr int64_t part_elements = 1 << 18;

struct Moment {
  std::string name;
  /// This replica's part, of a tensor of `shape`.
  Tensor own;
  Shape shape;
};

std::vector<Moment> moments_of(const nn::Optimizer& optimizer,
                               const std::vector<std::string>& names) {
  std::vector<Moment> moments;
  const Tensors parameters = optimizer.parameters();
  const std::vector<nn::Optimizer::State> states = optimizer.state();
  for (size_t i = 0; i < states.size(); ++i) {
    for (size_t k = 0; states[i].steps > 0 && k < states[i].moments.size(); ++k) {
      moments.push_back(
          {message(names[i], ".moment", k + 1), states[i].moments[k], parameters[i].shape()});
    }
  }
  return moments;
}

void write_shards(const Moment& moment, Shard shard, nn::Communicator& replicas,
                  std::ostream& stream) {
  for (int rank = 0; rank < replicas.size(); ++rank) {
    const int64_t size = shard.of(rank).size(moment.shape.numel());
    for (int64_t first = 0; first < size; first += part_elements) {
      const auto own_part = [&] {
        if (rank != replicas.rank()) return std::string();
        const Tensor part =
            strided(moment.own, {std::min(part_elements, size - first)}, {1}, first);
        std::string bytes(part.bytes(), 0);
        download(part, bytes.data());
        return bytes;
      };
      stream << agree(replicas, "saving the optimizer's state", own_part)[rank];
    }
  }
}

const StoredTensor& find_stored(const StoredTensors& stored, const std::filesystem::path& file,
                                const Moment& moment) {
  const auto found = stored.find(moment.name);
  if (found == stored.end()) fail(file.string(), " has no tensor '", moment.name, "'");
  const StoredTensor& tensor = found->second;
  if (tensor.dtype() != moment.own.dtype() || tensor.shape != moment.shape || !tensor.read_bytes) {
    fail(file.string(), ": tensor '", moment.name, "' is not ", moment.own.dtype(), " ",
         moment.shape, ": the run was saved from another model");
  }
  return tensor;
}

}  // namespace

TensorSources moments_to_save(const nn::Optimizer& optimizer, const std::vector<std::string>& names,
                              nn::Communicator& replicas) {
  const Shard shard = OptimizerControl::shard_of(optimizer);
  TensorSources sources;
  for (const Moment& moment : moments_of(optimizer, names)) {
    const auto write = [moment, shard, &replicas](std::ostream& stream) {
      write_shards(moment, shard, replicas, stream);
    };
    sources.emplace(moment.name, shard.count > 1
                                     ? TensorSource{moment.own.dtype(), moment.shape, write}
                                     : source_of(moment.own));
  }
  return sources;
}

void read_moments(const std::filesystem::path& file, const nn::Optimizer& optimizer,
                  const std::vector<std::string>& names, nn::Communicator& replicas) {
  const StoredTensors stored = replicas.rank() == 0 ? open_weights(file) : StoredTensors();
  const Shard shard = OptimizerControl::shard_of(optimizer);
  for (const Moment& moment : moments_of(optimizer, names)) {
    const StoredTensor* source =
        replicas.rank() == 0 ? &find_stored(stored, file, moment) : nullptr;
    const int64_t all = moment.shape.numel(), element = size_of(moment.own.dtype());
    PieceWriter writer(moment.own);
    for (int64_t first = 0; first < all; first += part_elements) {
      const int64_t count = std::min(part_elements, all - first);
      const auto read = [&] {
        std::string bytes(source != nullptr ? count * element : 0, 0);
        if (source != nullptr)
          source->read_bytes(first * element, std::as_writable_bytes(std::span(bytes)));
        return bytes;
      };
      const std::string part = agree(replicas, "reading the optimizer's state", read)[0];
      const int64_t own = shard.first(all) - first;
      const int64_t begin = std::clamp<int64_t>(own, 0, count);
      const int64_t end = std::clamp<int64_t>(own + shard.size(all), 0, count);
      writer.append(
          std::as_bytes(std::span(part)).subspan(begin * element, (end - begin) * element));
    }
  }
}

}  // namespace encore::internal
