#pragma once

#include <string>

#include <encore/nn/models/internal/activations.h>

namespace encore::internal {

/// The text encoders all have the same four heads, but for these names and settings.
struct TextHeadLayout {
  /// The encoder's name under a head.
  std::string encoder;

  /// Classification: the first token's state goes through dropout, a linear layer called the
  /// pooler, an activation, dropout again, and the classifier.
  double pooler_dropout = 0;
  std::string pooler;
  Activation pooler_activation = nullptr;
  double classifier_dropout = 0;
  std::string classifier = "classifier";
  /// Without a `problem_type`, whether labels of [batch, classes] are probabilities.
  bool has_soft_labels = false;

  double token_dropout = 0, answer_dropout = 0;

  /// Masked tokens: a linear layer, an activation, a norm, and a product with the word embeddings.
  struct Masked {
    std::string dense, norm, bias;
    /// Of the last product's weight, and a second name for its bias. Either may be empty.
    std::string decoder_weight{}, decoder_bias{};
    Activation activation = nullptr;
    double epsilon = 0;
  } masked{};
};

/// BERT's names, which DeBERTa's older head has too.
inline TextHeadLayout::Masked bert_masked_layout(Activation activation, double epsilon) {
  const std::string head = "cls.predictions.";
  return {head + "transform.dense",
          head + "transform.LayerNorm",
          head + "bias",
          head + "decoder.weight",
          head + "decoder.bias",
          activation,
          epsilon};
}

/// By the config's `model_type`.
TextHeadLayout bert_head_layout(const nn::Config& config);
TextHeadLayout deberta_head_layout(const nn::Config& config);

}  // namespace encore::internal
