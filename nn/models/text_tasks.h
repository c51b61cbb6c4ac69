#pragma once

#include <memory>
#include <string>

#include <encore/nn/dropout.h>
#include <encore/nn/linear.h>
#include <encore/nn/models/model.h>

// The heads of the text encoders. `Encoder` is `BertModel` or `DebertaModel`, and their headers
// name each pairing, as in `BertForMaskedLM`.

namespace encore::internal {
struct TextHeadLayout;
class TokenPredictions;
}  // namespace encore::internal

namespace encore::nn {

/// The encoder under a head.
template <class Encoder>
class TextTask : public Model {
 public:
  ModelOutput operator()(const ModelInput& input) const final;
  ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const final;
  int64_t shortest_input() const final { return 1; }

  Encoder encoder;

 protected:
  explicit TextTask(const Config& config);

  /// Adds the logits and, if `labels` is defined, the loss.
  virtual void finish(ModelOutput& output, const Tensor& labels) const = 0;
  /// The same where there are labels, and the logits are not wanted.
  virtual void add_loss(ModelOutput& output, const Tensor& labels) const { finish(output, labels); }
  virtual Tensor random_labels(int64_t batch, int64_t length) const = 0;
};

/// The loss follows the config's `problem_type`. Without one, a single label is regression, and a
/// negative class is ignored. Labels of [batch, classes] are then independent yes-or-no targets, or
/// for DeBERTa the classes' probabilities; and DeBERTa's regression has logits of [batch] when
/// there are labels.
template <class Encoder>
class TextForSequenceClassification : public TextTask<Encoder> {
 public:
  explicit TextForSequenceClassification(const Config& config);
  Head head() const override { return Head::classification; }

 private:
  TextForSequenceClassification(const Config& config, const internal::TextHeadLayout& layout);
  void finish(ModelOutput& output, const Tensor& labels) const override;
  Tensor random_labels(int64_t batch, int64_t length) const override;

  std::string problem_;
  bool has_soft_labels_;
  Dropout pooler_dropout_;
  Linear pooler_;
  Tensor (*activation_)(const Tensor&);
  Dropout dropout_;
  Linear classifier_;
};

template <class Encoder>
class TextForTokenClassification : public TextTask<Encoder> {
 public:
  explicit TextForTokenClassification(const Config& config);
  Head head() const override { return Head::token_classification; }

 private:
  void finish(ModelOutput& output, const Tensor& labels) const override;
  Tensor random_labels(int64_t batch, int64_t length) const override;

  Dropout dropout_;
  Linear classifier_;
};

/// A start or an end beyond its row is ignored.
template <class Encoder>
class TextForQuestionAnswering : public TextTask<Encoder> {
 public:
  explicit TextForQuestionAnswering(const Config& config);
  Head head() const override { return Head::question_answering; }

 private:
  void finish(ModelOutput& output, const Tensor& labels) const override;
  Tensor random_labels(int64_t batch, int64_t length) const override;

  Dropout dropout_;
  Linear outputs_;
};

template <class Encoder>
class TextForMaskedLM : public TextTask<Encoder> {
 public:
  explicit TextForMaskedLM(const Config& config);
  ~TextForMaskedLM() override;
  Head head() const override { return Head::masked_lm; }

 private:
  void finish(ModelOutput& output, const Tensor& labels) const override;
  void add_loss(ModelOutput& output, const Tensor& labels) const override;
  Tensor random_labels(int64_t batch, int64_t length) const override;

  std::unique_ptr<internal::TokenPredictions> predictions_;
};

}  // namespace encore::nn
