#include <utility>

#include <encore/nn/models/deberta.h>
#include <encore/nn/models/internal/disentangled_encoder.h>
#include <encore/nn/models/internal/text_embeddings.h>
#include <encore/nn/models/internal/text_head_layout.h>

namespace encore::nn {
namespace {

using namespace internal;

Dialect dialect_of(const Config& config) {
  return config.text("model_type", "") == "deberta" ? Dialect::deberta : Dialect::deberta_v2;
}

TextEmbeddings::Layout embeddings_of(const DisentangledSettings& s) {
  const Config& config = s.config;
  return {
      .vocabulary = config.integer("vocab_size", s.dialect == Dialect::deberta ? 50265 : 128100),
      .size = config.integer("embedding_size", s.width),
      .width = s.width,
      .positions = config.flag("position_biased_input", true)
                       ? config.integer("max_position_embeddings", 512)
                       : 0,
      .types = config.integer("type_vocab_size", 0, 0),
      .epsilon = s.epsilon,
      .dropout = s.dropout};
}

}  // namespace

struct DebertaModel::Parts {
  Parts(Module* model, const DisentangledSettings& s)
      : embeddings(model, "embeddings", s.config, embeddings_of(s)), encoder(model, "encoder", s) {}

  TextEmbeddings embeddings;
  DisentangledEncoder encoder;
};

DebertaModel::DebertaModel(Module* parent, std::string name, const Config& config)
    : Model(parent, std::move(name), config),
      parts_(std::make_unique<Parts>(this, DisentangledSettings(config, dialect_of(config)))) {}
DebertaModel::~DebertaModel() = default;

ModelOutput DebertaModel::operator()(const ModelInput& input) const {
  const Lengths lengths = TextEmbeddings::lengths_of(input);
  return parts_->encoder(parts_->embeddings(input, lengths), lengths, input);
}

ModelInput DebertaModel::random_input(int64_t batch, int64_t length, int64_t) const {
  return parts_->embeddings.random_input(batch, length);
}

int64_t DebertaModel::width() const { return parts_->embeddings.width(); }
const Parameter& DebertaModel::word_embeddings() const { return parts_->embeddings.word_table(); }

}  // namespace encore::nn

namespace encore::internal {

TextHeadLayout deberta_head_layout(const nn::Config& config) {
  const DisentangledSettings s(config, nn::dialect_of(config));
  // The config's `legacy` chooses between two sets of names. Only the older can be untied.
  const std::string newer = "lm_predictions.lm_head.";
  return {.encoder = "deberta",
          .pooler_dropout = config.probability("pooler_dropout", 0),
          .pooler = "pooler.dense",
          .pooler_activation = activation_in(config, "pooler_hidden_act", "gelu"),
          .classifier_dropout = config.probability("cls_dropout", s.dropout),
          .has_soft_labels = true,
          .token_dropout = s.dropout,
          .masked = config.flag("legacy", true)
                        ? bert_masked_layout(s.activation, s.epsilon)
                        : TextHeadLayout::Masked{newer + "dense", newer + "LayerNorm",
                                                 newer + "bias", "", "", s.activation, s.epsilon}};
}

}  // namespace encore::internal
