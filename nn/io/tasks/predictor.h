#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <encore/nn/io/text/tokenizer.h>
#include <encore/nn/models/load.h>

namespace encore::io {

/// Tokens in a run that have one tag. `begin` and `end` count code points.
struct Entity {
  /// Without `B-` or `I-`.
  std::string label;
  /// The mean of its tokens' probabilities.
  double score = 0;
  /// Its tokens, decoded.
  std::string word;
  int64_t begin = 0, end = 0;
};

/// A token that may stand in place of a mask.
struct Candidate {
  int64_t id = 0;
  double score = 0;
  std::string token;
  /// The row, decoded with that token in it.
  std::string sequence;
};

/// What the model's head does not give stays empty.
struct Prediction {
  /// Classification: the best label, and the scores of all in the order of `Config::labels`. They
  /// are probabilities, or the model's own numbers if its `problem_type` is `regression`.
  std::string label;
  std::vector<double> scores;
  /// Of the label, or of the answer.
  double score = 0;
  /// Token classification, without the label `O`.
  std::vector<Entity> entities;
  /// Question answering: a part of the context, and the code points where it stands.
  std::string answer;
  int64_t begin = 0, end = 0;
  /// A masked model: for each mask, the best first.
  std::vector<std::vector<Candidate>> candidates;
  /// Classification: the model's own numbers, from which `scores` come.
  std::vector<double> logits{};
};

struct PredictOptions {
  /// The most tokens in a row. By default, what the tokenizer's files or else the config say, and
  /// for question answering at most 384.
  std::optional<int64_t> max_length{};
  /// The most rows to run at once.
  int64_t batch = 1;
  int64_t candidates = 5;
  /// In tokens.
  int64_t longest_answer = 15;
  /// Whether a word takes the tag of its first token, for taggers that were trained on those alone.
  bool tag_whole_words = false;
  /// Whether the first text that is truncated gives a warning.
  bool warn = true;
};

/// Classifies, tags, answers questions or fills masks, as the model's head does in transformers'
/// pipelines. Long texts are tagged or searched in overlapping windows, and otherwise truncated.
class Predictor {
 public:
  struct Input {
    std::string text;
    std::optional<std::string> pair;
    /// One, or one for each window.
    std::vector<Encoding> rows;
  };

  explicit Predictor(const std::filesystem::path& folder, const nn::LoadOptions& load = {},
                     const PredictOptions& options = {});

  /// Tokenizes a text, and fails if it does not suit the head. For question answering, `text` is
  /// the question and `pair` the context. An empty `pair` counts as none.
  Input prepare(std::string text, std::optional<std::string> pair = {}) const;

  /// Each input gets what it would get alone.
  std::vector<Prediction> operator()(std::span<const Input> inputs) const;
  Prediction operator()(std::string text, std::optional<std::string> pair = {}) const;

  const nn::Model& model() const { return *model_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  int64_t max_length() const { return max_length_; }

 private:
  std::unique_ptr<nn::Model> model_;
  Tokenizer tokenizer_;
  PredictOptions options_;
  std::vector<std::string> labels_;
  int64_t max_length_;
};

}  // namespace encore::io
