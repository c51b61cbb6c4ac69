#include <utility>

#include <encore/nn/embedding.h>
#include <encore/ops/index.h>
#include <encore/ops/view.h>

namespace encore::nn {

Embedding::Embedding(Module* parent, std::string name, int64_t count, int64_t size,
                     const EmbeddingOptions& options)
    : Module(parent, std::move(name)),
      weight(this, "weight", {count, size},
             [options](const Shape& shape, Device device) {
               Tensor table = options.init(shape, device);
               if (options.padding_id) select(table, 0, *options.padding_id).fill(0);
               return table;
             }),
      padding_id_(options.padding_id) {}

Tensor Embedding::operator()(const Tensor& ids) const {
  return embedding(ids, weight, padding_id_);
}

}  // namespace encore::nn
