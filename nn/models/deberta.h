#pragma once

#include <memory>

#include <encore/nn/dropout.h>
#include <encore/nn/linear.h>
#include <encore/nn/models/model.h>

// DeBERTa (He et al., 2021), with transformers' config keys and weight names. A `model_type` of
// `deberta` is the first version, and `deberta-v2` the second and third.

namespace encore::nn {

/// The bare encoder.
class DebertaModel : public Model {
 public:
  DebertaModel(Module* parent, std::string name, const Config& config);
  explicit DebertaModel(const Config& config) : DebertaModel(nullptr, "", config) {}
  ~DebertaModel() override;

  ModelOutput operator()(const ModelInput& input) const override;
  ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const override;
  int64_t shortest_input() const override { return 1; }
  Head head() const override { return Head::none; }

  int64_t width() const;
  /// [vocabulary, embedding size].
  const Parameter& word_embeddings() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

/// The encoder under a head.
class DebertaTask : public Model {
 public:
  ModelOutput operator()(const ModelInput& input) const final;
  ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const final;
  int64_t shortest_input() const final { return 1; }

  DebertaModel encoder;

 protected:
  explicit DebertaTask(const Config& config)
      : Model(nullptr, "", config), encoder(this, "deberta", config) {}

  /// Adds the logits and, if `labels` is defined, the loss.
  virtual void finish(ModelOutput& output, const Tensor& labels) const = 0;
  /// The same where there are labels, and the logits are not wanted.
  virtual void add_loss(ModelOutput& output, const Tensor& labels) const { finish(output, labels); }
  virtual Tensor random_labels(int64_t batch, int64_t length) const = 0;
};

/// The loss follows the config's `problem_type`. Without one, a single label is regression, with
/// logits of [batch] when there are labels; labels of [batch, classes] are probabilities; and a
/// negative class is ignored.
class DebertaForSequenceClassification : public DebertaTask {
 public:
  explicit DebertaForSequenceClassification(const Config& config);
  Head head() const override { return Head::classification; }

 private:
  void finish(ModelOutput& output, const Tensor& labels) const override;
  Tensor random_labels(int64_t batch, int64_t length) const override;

  std::string problem_;
  Dropout pooler_dropout_;
  Linear pooler_;
  Tensor (*activation_)(const Tensor&);
  Dropout dropout_;
  Linear classifier_;
};

class DebertaForTokenClassification : public DebertaTask {
 public:
  explicit DebertaForTokenClassification(const Config& config);
  Head head() const override { return Head::token_classification; }

 private:
  void finish(ModelOutput& output, const Tensor& labels) const override;
  Tensor random_labels(int64_t batch, int64_t length) const override;

  Dropout dropout_;
  Linear classifier_;
};

/// A start or an end beyond its row is ignored.
class DebertaForQuestionAnswering : public DebertaTask {
 public:
  explicit DebertaForQuestionAnswering(const Config& config);
  Head head() const override { return Head::question_answering; }

 private:
  void finish(ModelOutput& output, const Tensor& labels) const override;
  Tensor random_labels(int64_t batch, int64_t length) const override;

  Linear outputs_;
};

class DebertaForMaskedLM : public DebertaTask {
 public:
  explicit DebertaForMaskedLM(const Config& config);
  ~DebertaForMaskedLM() override;
  Head head() const override { return Head::masked_lm; }

 private:
  void finish(ModelOutput& output, const Tensor& labels) const override;
  void add_loss(ModelOutput& output, const Tensor& labels) const override;
  Tensor random_labels(int64_t batch, int64_t length) const override;

  struct Predictions;
  std::unique_ptr<Predictions> predictions_;
};

}  // namespace encore::nn
