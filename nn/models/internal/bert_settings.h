#pragma once

#include <encore/nn/models/internal/activations.h>
#include <encore/nn/models/internal/text_embeddings.h>

namespace encore::internal {

/// A config of the BERT family, whose members differ in their keys and in their weights' names.
struct BertSettings {
  /// XLM-RoBERTa is RoBERTa with another tokenizer.
  enum class Kind { bert, roberta, distilbert };
  /// The modules of a layer. `down` is inside `feed_forward`, and the four projections inside
  /// `attention`.
  struct Names {
    const char *stack, *query, *key, *value, *out, *attention_norm;
    const char *feed_forward, *up, *down, *final_norm;
  };

  explicit BertSettings(nn::Config from);
  TextEmbeddings::Layout embeddings() const;

  nn::Config config;
  Kind kind;
  Names names;
  int64_t width, heads, layers, inner_width;
  double epsilon, dropout, attention_dropout;
  Activation activation;
  nn::LinearOptions linear;
};

}  // namespace encore::internal
