#pragma once

#include <memory>
#include <string>
#include <vector>

#include <encore/tests/support/tensors.h>

namespace encore::test {

/// A tiny model with all of its randomness on, and a length that suits it.
struct SuiteModel {
  std::string name;
  nn::Config config;
  int64_t length;

  /// The same weights every time.
  std::unique_ptr<nn::Model> make(Device device = default_device()) const {
    manual_seed(0);
    return nn::make_model(config, {.device = device});
  }

  /// Two rows, of which the second is padded.
  nn::ModelInput input(const nn::Model& model) const {
    nn::ModelInput made = model.random_input(2, length, 2);
    made.lengths = {length, length * 2 / 3};
    return made;
  }
};

inline Tensor all_gradients(const nn::Model& model) {
  Tensors all;
  for (const Tensor& parameter : model.parameters()) {
    if (parameter.grad().defined()) all.push_back(flatten(parameter.grad()));
  }
  return concat(all);
}

/// A new model joins every test of the common suite with a line here.
inline std::vector<SuiteModel> suite_models() {
  const std::string encoder = R"("hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 3,
    "intermediate_size": 12, "initializer_range": 0.3, )";
  const std::string speech =
      encoder + R"("vocab_size": 7, "conv_dim": [4, 6], "conv_kernel": [10, 4],
    "conv_stride": [5, 4], "num_conv_pos_embeddings": 6, "num_conv_pos_embedding_groups": 2,
    "feat_proj_dropout": 0.1, "mask_time_length": 2, "mask_feature_prob": 0.3, "mask_feature_length": 2, )";
  const std::string text = encoder + R"("vocab_size": 19, "relative_attention": true,
    "pos_att_type": "c2p|p2c", "max_relative_positions": 7, "max_position_embeddings": 16, )";
  const std::string bert = encoder + R"("vocab_size": 19, "max_position_embeddings": 16, )";
  const std::string distilbert = R"("dim": 8, "n_heads": 2, "n_layers": 3, "hidden_dim": 12,
    "initializer_range": 0.3, "vocab_size": 19, "max_position_embeddings": 16, )";
  const std::string v3 = text + R"("position_buckets": 4, "share_att_key": true,
    "position_biased_input": false, "norm_rel_ebd": "layer_norm", )";
  const std::string conformer =
      R"("vocab_size": 7, "pad_token_id": 6, "encoder_config": {)" + encoder +
      R"("conv_kernel_size": 5, "num_mel_bins": 10, "subsampling_factor": 4, "subsampling_conv_channels": 3,
    "layerdrop": 0, "residual_dropout": 0.1, "dropout_positions": 0.1}, )";
  const std::string large =
      speech + R"("feat_extract_norm": "layer", "do_stable_layer_norm": true, )";
  const std::string t5 = R"("vocab_size": 19, "d_model": 8, "d_kv": 3, "num_heads": 2, "d_ff": 12,
    "num_layers": 3, "num_decoder_layers": 2, "feed_forward_proj": "gated-gelu", )";
  const auto line = [](const char* type, const char* architecture, const std::string& keys,
                       int64_t length) {
    return SuiteModel{architecture,
                      nn::Config::parse(message("{", keys, R"("model_type": ")", type,
                                                R"(", "architectures": [")", architecture, "\"]}")),
                      length};
  };
  return {
      line("wav2vec2", "Wav2Vec2ForCTC", speech + R"("layerdrop": 0.2, )", 290),
      line("wav2vec2", "Wav2Vec2ForSequenceClassification", large + R"("layerdrop": 0, )", 290),
      line("sew-d", "SEWDForCTC", speech + R"("position_buckets": 4, )", 460),
      line("parakeet_ctc", "ParakeetForCTC", conformer, 37),
      line("bert", "BertForSequenceClassification", bert, 12),
      line("roberta", "RobertaForMaskedLM", bert, 12),
      line("distilbert", "DistilBertForTokenClassification", distilbert, 12),
      line("deberta", "DebertaForMaskedLM", text, 12),
      line("deberta-v2", "DebertaV2ForQuestionAnswering", v3 + R"("conv_kernel_size": 3, )", 12),
      line("deberta-v2", "DebertaV2ForSequenceClassification", v3, 12),
      line("t5", "T5ForConditionalGeneration", t5, 12),
  };
}

}  // namespace encore::test
