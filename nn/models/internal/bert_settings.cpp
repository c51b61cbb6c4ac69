#include <utility>

#include <encore/nn/models/internal/bert_settings.h>
#include <encore/nn/models/internal/checks.h>
#include <encore/nn/models/internal/standard_layers.h>
#include <encore/nn/models/internal/text_head_layout.h>

namespace encore::internal {
namespace {

using Kind = BertSettings::Kind;

constexpr BertSettings::Names bert_names{.stack = "encoder.layer",
                                         .query = "self.query",
                                         .key = "self.key",
                                         .value = "self.value",
                                         .out = "output.dense",
                                         .attention_norm = "attention.output.LayerNorm",
                                         .feed_forward = "output",
                                         .up = "intermediate.dense",
                                         .down = "dense",
                                         .final_norm = "output.LayerNorm"};
constexpr BertSettings::Names distilbert_names{.stack = "transformer.layer",
                                               .query = "q_lin",
                                               .key = "k_lin",
                                               .value = "v_lin",
                                               .out = "out_lin",
                                               .attention_norm = "sa_layer_norm",
                                               .feed_forward = "ffn",
                                               .up = "ffn.lin1",
                                               .down = "lin2",
                                               .final_norm = "output_layer_norm"};

Kind kind_of(const nn::Config& config) {
  const std::string type = config.text("model_type", "bert");
  if (type == "distilbert") return Kind::distilbert;
  return type.ends_with("roberta") ? Kind::roberta : Kind::bert;
}

}  // namespace

BertSettings::BertSettings(nn::Config from)
    : config(std::move(from)), kind(kind_of(config)), linear(standard_linear(config)) {
  const bool distilled = kind == Kind::distilbert;
  const auto key = [&](const char* berts, const char* own) { return distilled ? own : berts; };
  const auto either = [&](const char* berts, const char* own) {
    return distilled ? key_in(config, own, berts) : berts;
  };
  const char* width_key = either("hidden_size", "dim");
  const char* heads_key = either("num_attention_heads", "n_heads");
  names = distilled ? distilbert_names : bert_names;
  width = config.integer(width_key, 768);
  heads = config.integer(heads_key, 12);
  layers = layer_count_in(config, either("num_hidden_layers", "n_layers"), distilled ? 6 : 12);
  inner_width = config.integer(key("intermediate_size", "hidden_dim"), 3072);
  epsilon = distilled ? 1e-12 : epsilon_in(config, "layer_norm_eps", 1e-12);
  dropout = config.probability(key("hidden_dropout_prob", "dropout"), 0.1);
  attention_dropout =
      config.probability(key("attention_probs_dropout_prob", "attention_dropout"), 0.1);
  activation = activation_in(config, key("hidden_act", "activation"), "gelu");
  if (width % heads != 0) config.reject(heads_key, message("it must divide ", width_key));
  if (config.text("position_embedding_type", "absolute") != "absolute")
    config.reject("position_embedding_type", "only absolute positions are implemented");
  for (const char* flag : {"is_decoder", "is_causal", "add_cross_attention"}) {
    if (config.flag(flag, false)) config.reject(flag, "only the encoder is implemented");
  }
}

TextEmbeddings::Layout BertSettings::embeddings() const {
  const bool is_roberta = config.text("model_type", "") == "roberta";
  return {.vocabulary = config.integer("vocab_size", is_roberta ? 50265 : 30522),
          .size = width,
          .width = width,
          .positions = config.integer("max_position_embeddings", 512),
          .types = kind == Kind::distilbert ? 0 : config.integer("type_vocab_size", 2),
          .epsilon = epsilon,
          .dropout = dropout,
          .usual_padding_id = kind == Kind::roberta ? 1 : 0,
          .counts_from_padding_id = kind == Kind::roberta};
}

TextHeadLayout bert_head_layout(const nn::Config& config) {
  const BertSettings s(config);
  const auto named = [&](const char* name) { return activation_named(name, config, ""); };
  if (s.kind == Kind::distilbert) {
    return {.encoder = "distilbert",
            .pooler = "pre_classifier",
            .pooler_activation = named("relu"),
            .classifier_dropout = config.probability("seq_classif_dropout", 0.2),
            .token_dropout = s.dropout,
            .answer_dropout = config.probability("qa_dropout", 0.1),
            .masked = {"vocab_transform", "vocab_layer_norm", "vocab_projector.bias",
                       "vocab_projector.weight", "", s.activation, s.epsilon}};
  }
  const double dropout = config.probability("classifier_dropout", s.dropout);
  if (s.kind == Kind::roberta) {
    return {.encoder = "roberta",
            .pooler_dropout = dropout,
            .pooler = "classifier.dense",
            .pooler_activation = named("tanh"),
            .classifier_dropout = dropout,
            .classifier = "classifier.out_proj",
            .token_dropout = dropout,
            .masked = {"lm_head.dense", "lm_head.layer_norm", "lm_head.bias",
                       "lm_head.decoder.weight", "lm_head.decoder.bias", named("gelu"), s.epsilon}};
  }
  return {.encoder = "bert",
          .pooler = "bert.pooler.dense",
          .pooler_activation = named("tanh"),
          .classifier_dropout = dropout,
          .token_dropout = dropout,
          .masked = bert_masked_layout(s.activation, s.epsilon)};
}

}  // namespace encore::internal
