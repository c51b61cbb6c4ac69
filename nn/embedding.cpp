#include <utility>

#include <encore/nn/embedding.h>
#include <encore/nn/internal/layers.h>
#include <encore/ops/index.h>
#include <encore/ops/view.h>

namespace encore::nn {
namespace {

Init table_init(int64_t count, const EmbeddingOptions& options) {
  const std::optional<int64_t> padding_id = options.padding_id;
  if (padding_id && (*padding_id < 0 || *padding_id >= count))
    fail("Embedding: the padding id ", *padding_id, " is not in a table of ", count, " rows");
  const Init values = options.weight_init ? options.weight_init : init::normal(1);
  return [=](const Shape& shape, Device device) {
    Tensor table = values(shape, device);
    if (padding_id) select(table, 0, *padding_id).fill(0);
    return table;
  };
}

}  // namespace

Embedding::Embedding(Module* parent, std::string name, int64_t count, int64_t size,
                     const EmbeddingOptions& options)
    : Hookable(parent, std::move(name)),
      weight(this, "weight", {count, size}, table_init(count, options)),
      padding_id_(options.padding_id) {}

Tensor Embedding::operator()(const Tensor& ids) const {
  return hooked(ids,
                internal::in_layer(*this, [&] { return embedding(ids, weight, padding_id_); }));
}

}  // namespace encore::nn
