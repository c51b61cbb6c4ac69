#include <utility>

#include <encore/autograd/policy.h>
#include <encore/core/internal/host_copy.h>
#include <encore/nn/models/internal/checks.h>
#include <encore/nn/models/internal/standard_layers.h>
#include <encore/nn/models/internal/text_embeddings.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/creation.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/sequence.h>
#include <encore/ops/view.h>

namespace encore::internal {
namespace {

std::optional<int64_t> padding_id_in(const nn::Config& config,
                                     const TextEmbeddings::Layout& layout) {
  if (config.is_null("pad_token_id")) {
    if (layout.counts_from_padding_id) config.reject("pad_token_id", "positions count from it");
    return std::nullopt;
  }
  const int64_t id = config.integer("pad_token_id", layout.usual_padding_id, 0);
  if (id >= layout.vocabulary) config.reject("pad_token_id", "it must be below vocab_size");
  if (layout.counts_from_padding_id && id + 1 >= layout.positions)
    config.reject("max_position_embeddings", "it must exceed pad_token_id by at least 2");
  return id;
}

/// A view of the table serves, unless a hook has to see the call.
Tensor first_rows(const nn::Embedding& table, int64_t count) {
  if (!table.has_hooks()) return slice(table.weight, 0, 0, count);
  return table(arange(count, DType::i64, table.weight.device()));
}

}  // namespace

TextEmbeddings::TextEmbeddings(Module* parent, std::string name, const nn::Config& config,
                               const Layout& layout)
    : Hookable(parent, std::move(name)),
      padding_id_(padding_id_in(config, layout)),
      first_position_(layout.counts_from_padding_id ? padding_id_.value_or(0) + 1 : 0),
      words_(this, "word_embeddings", layout.vocabulary, layout.size,
             {padding_id_, standard_weights(config)}),
      norm_(this, "LayerNorm", layout.width, layout.epsilon),
      dropout_(this, "dropout", layout.dropout) {
  if (layout.positions > 0) {
    positions_.emplace(this, "position_embeddings", layout.positions, layout.size,
                       nn::EmbeddingOptions{first_position_ > 0 ? padding_id_ : std::nullopt,
                                            standard_weights(config)});
  }
  if (layout.types > 0) {
    types_.emplace(this, "token_type_embeddings", layout.types, layout.size,
                   nn::EmbeddingOptions{.weight_init = standard_weights(config)});
  }
  if (layout.size != layout.width)
    widen_.emplace(this, "embed_proj", layout.size, layout.width, standard_linear(config, false));
}

Lengths TextEmbeddings::lengths_of(const nn::ModelInput& input) {
  const Tensor& ids = input.values;
  check_rank("the model's input", ids, 2, "token ids of [batch, tokens]");
  if (ids.numel() == 0) fail("the model's input has no tokens: its shape is ", ids.shape());
  if (input.token_types.defined() && input.token_types.shape() != ids.shape())
    fail("the token types ", input.token_types.shape(), " do not fit the ids ", ids.shape());
  return checked_lengths("the model's input", input.lengths, ids.size(0), ids.size(1));
}

Tensor TextEmbeddings::positions_of(const Tensor& ids) const {
  const int64_t length = ids.size(1);
  if (first_position_ == 0) return first_rows(*positions_, length);
  const int64_t padding = first_position_ - 1;
  // A dry run has no ids, and needs only the shape.
  std::vector<int64_t> rows =
      ids.device() == meta() ? std::vector<int64_t>(ids.numel()) : indices_of(ids);
  for (int64_t at = 0, last = 0; at < std::ssize(rows); ++at) {
    if (at % length == 0) last = padding;
    rows[at] = rows[at] == padding ? padding : ++last;
  }
  return (*positions_)(tensor(rows, ids.shape(), ids.device()));
}

Tensor TextEmbeddings::operator()(const nn::ModelInput& input, const Lengths& lengths) const {
  const int64_t length = input.values.size(1);
  if (positions_ && length > positions_->weight.size(0) - first_position_) {
    fail("the input has ", length, " tokens a row, but the model has absolute positions for only ",
         positions_->weight.size(0) - first_position_, " (max_position_embeddings)");
  }
  const LayerScope front_end;
  Tensor x = words_(mask_by_length(input.values, lengths));
  if (positions_) x = x + positions_of(input.values);
  if (types_ && input.token_types.defined()) {
    x = x + (*types_)(mask_by_length(input.token_types, lengths));
  } else if (types_) {
    x = x + first_rows(*types_, 1);
  }
  if (widen_) x = (*widen_)(x);
  return hooked(input.values, dropout_(norm_(x)));
}

nn::ModelInput TextEmbeddings::random_input(int64_t batch, int64_t length) const {
  check_row_length(length, "tokens");
  const Tensor& table = words_.weight;
  return {.values = randint(0, table.size(0), {batch, length}, table.device())};
}

}  // namespace encore::internal
