#include <utility>

#include <encore/nn/models/builtin.h>

namespace encore::nn {
namespace {

/// What a config leaves out takes transformers' default.
constexpr std::pair<std::string_view, std::string_view> configs[]{
    {"wav2vec2-base", R"({"model_type": "wav2vec2", "architectures": ["Wav2Vec2ForCTC"],
                          "feat_proj_dropout": 0.1, "layerdrop": 0.0})"},
    {"sew-d-tiny", R"({"model_type": "sew-d", "architectures": ["SEWDForCTC"], "hidden_size": 384,
                       "num_attention_heads": 6, "intermediate_size": 1536,
                       "num_conv_pos_embeddings": 31, "layerdrop": 0.0})"},
    {"bert-base", R"({"model_type": "bert", "architectures": ["BertForSequenceClassification"]})"},
    {"minilm-l6", R"({"model_type": "bert", "architectures": ["BertForSequenceClassification"],
                      "hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6})"},
    {"deberta-base", R"({"model_type": "deberta", "relative_attention": true,
                         "architectures": ["DebertaForSequenceClassification"],
                         "pos_att_type": ["c2p", "p2c"], "position_biased_input": false})"},
    {"deberta-v3-small", R"({"model_type": "deberta-v2", "relative_attention": true,
                             "architectures": ["DebertaV2ForSequenceClassification"],
                             "hidden_size": 768, "intermediate_size": 3072,
                             "num_hidden_layers": 6, "num_attention_heads": 12,
                             "pos_att_type": ["p2c", "c2p"], "position_biased_input": false,
                             "position_buckets": 256, "share_att_key": true,
                             "norm_rel_ebd": "layer_norm"})"},
    // The sizes of NeMo's Conformer-CTC Small, in Parakeet's layout.
    {"conformer-small", R"({"model_type": "parakeet_ctc", "architectures": ["ParakeetForCTC"],
                            "encoder_config": {
                              "hidden_size": 176, "intermediate_size": 704, "layerdrop": 0.0,
                              "num_hidden_layers": 16, "num_attention_heads": 4,
                              "conv_kernel_size": 31, "subsampling_factor": 4,
                              "subsampling_conv_channels": 176}})"},
    {"t5-small", R"({"model_type": "t5", "architectures": ["T5ForConditionalGeneration"]})"},
};

}  // namespace

std::vector<std::string> builtin_names() {
  std::vector<std::string> names;
  names.reserve(std::size(configs));
  for (const auto& [name, json] : configs) names.emplace_back(name);
  return names;
}

std::optional<Config> builtin_config(std::string_view name) {
  for (const auto& [known, json] : configs) {
    if (known == name) return Config::parse(json, message("the built-in ", name));
  }
  return std::nullopt;
}

}  // namespace encore::nn
