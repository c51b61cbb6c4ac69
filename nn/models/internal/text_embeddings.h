#pragma once

#include <optional>

#include <encore/nn/dropout.h>
#include <encore/nn/embedding.h>
#include <encore/nn/linear.h>
#include <encore/nn/models/model.h>
#include <encore/nn/norm.h>

namespace encore::internal {

/// The front end of the text encoders: the normalised sum of each token's word, position and type.
class TextEmbeddings : public nn::Hookable {
 public:
  struct Layout {
    int64_t vocabulary;
    /// Of the tables, and of the result. If they differ, a projection joins them.
    int64_t size, width;
    /// The rows of those tables. Zero for none.
    int64_t positions, types;
    double epsilon, dropout;
    /// Where the config has no `pad_token_id`.
    int64_t usual_padding_id = 0;
    /// RoBERTa's rule: positions count from just after the padding id, and skip padding tokens.
    bool counts_from_padding_id = false;
  };

  TextEmbeddings(Module* parent, std::string name, const nn::Config& config, const Layout& layout);

  /// Checks the input, and gives each row's length.
  static Lengths lengths_of(const nn::ModelInput& input);
  Tensor operator()(const nn::ModelInput& input, const Lengths& lengths) const;
  nn::ModelInput random_input(int64_t batch, int64_t length) const;

  int64_t width() const { return norm_.weight.size(0); }
  const nn::Parameter& word_table() const { return words_.weight; }

 private:
  Tensor positions_of(const Tensor& ids) const;

  std::optional<int64_t> padding_id_;
  /// The row of the table of positions that a row's first token reads.
  int64_t first_position_;
  nn::Embedding words_;
  std::optional<nn::Embedding> positions_, types_;
  std::optional<nn::Linear> widen_;
  nn::LayerNorm norm_;
  nn::Dropout dropout_;
};

}  // namespace encore::internal
