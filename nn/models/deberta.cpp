#include <utility>

#include <encore/nn/embedding.h>
#include <encore/nn/models/deberta.h>
#include <encore/nn/models/internal/checks.h>
#include <encore/nn/models/internal/disentangled_encoder.h>
#include <encore/nn/models/internal/standard_layers.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/creation.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/sequence.h>
#include <encore/ops/view.h>

namespace encore::nn {
namespace {

using namespace internal;

Dialect dialect_of(const Config& config) {
  return config.text("model_type", "") == "deberta" ? Dialect::deberta : Dialect::deberta_v2;
}

std::optional<int64_t> padding_id(const Config& config, int64_t vocabulary) {
  if (config.is_null("pad_token_id")) return std::nullopt;
  const int64_t id = config.integer("pad_token_id", 0, 0);
  if (id >= vocabulary) config.reject("pad_token_id", "it must be below vocab_size");
  return id;
}

struct Embeddings : Module {
  Embeddings(Module* parent, std::string name, const DisentangledSettings& s)
      : Module(parent, std::move(name)),
        vocabulary(s.config.integer("vocab_size", s.dialect == Dialect::deberta ? 50265 : 128100)),
        size(s.config.integer("embedding_size", s.width)),
        words(this, "word_embeddings", vocabulary, size,
              {padding_id(s.config, vocabulary), standard_weights(s.config)}),
        norm(this, "LayerNorm", s.width, s.epsilon),
        dropout(this, "dropout", s.dropout) {
    const EmbeddingOptions options{.weight_init = standard_weights(s.config)};
    if (s.config.flag("position_biased_input", true)) {
      places.emplace(this, "position_embeddings", s.config.integer("max_position_embeddings", 512),
                     size, options);
    }
    if (const int64_t count = s.config.integer("type_vocab_size", 0, 0); count > 0)
      types.emplace(this, "token_type_embeddings", count, size, options);
    if (size != s.width)
      widen.emplace(this, "embed_proj", size, s.width, standard_linear(s.config, false));
  }

  Tensor operator()(const ModelInput& input, const Lengths& lengths) const {
    const Tensor& ids = input.values;
    if (places && ids.size(1) > places->weight.size(0)) {
      fail("the input has ", ids.size(1),
           " tokens a row, but the model has absolute positions for only ", places->weight.size(0),
           " (max_position_embeddings)");
    }
    const LayerScope front_end;
    Tensor x = words(mask_by_length(ids, lengths));
    if (places) x = x + slice(places->weight, 0, 0, ids.size(1));
    if (types && input.token_types.defined()) {
      x = x + (*types)(mask_by_length(input.token_types, lengths));
    } else if (types) {
      x = x + select(types->weight, 0, 0);
    }
    if (widen) x = (*widen)(x);
    return dropout(norm(x));
  }

  int64_t vocabulary, size;
  Embedding words;
  std::optional<Embedding> places, types;
  std::optional<Linear> widen;
  LayerNorm norm;
  Dropout dropout;
};

}  // namespace

struct DebertaModel::Parts {
  Parts(Module* model, const DisentangledSettings& s)
      : embeddings(model, "embeddings", s), encoder(model, "encoder", s) {}

  Embeddings embeddings;
  DisentangledEncoder encoder;
};

DebertaModel::DebertaModel(Module* parent, std::string name, const Config& config)
    : Model(parent, std::move(name), config),
      parts_(std::make_unique<Parts>(this, DisentangledSettings(config, dialect_of(config)))) {}
DebertaModel::~DebertaModel() = default;

ModelOutput DebertaModel::operator()(const ModelInput& input) const {
  const Tensor& ids = input.values;
  check_rank("the model's input", ids, 2, "token ids of [batch, tokens]");
  if (ids.numel() == 0) fail("the model's input has no tokens: its shape is ", ids.shape());
  if (input.token_types.defined() && input.token_types.shape() != ids.shape())
    fail("the token types ", input.token_types.shape(), " do not fit the ids ", ids.shape());
  const Lengths lengths =
      checked_lengths("the model's input", input.lengths, ids.size(0), ids.size(1));
  return parts_->encoder(parts_->embeddings(input, lengths), lengths, input);
}

ModelInput DebertaModel::random_input(int64_t batch, int64_t length, int64_t) const {
  check_row_length(length, "tokens");
  return {.values = randint(0, parts_->embeddings.vocabulary, {batch, length}, device())};
}

int64_t DebertaModel::width() const { return parts_->embeddings.norm.weight.size(0); }
const Parameter& DebertaModel::word_embeddings() const { return parts_->embeddings.words.weight; }

}  // namespace encore::nn
