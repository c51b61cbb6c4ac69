#include <utility>

#include <encore/nn/models/deberta.h>
#include <encore/nn/models/internal/activations.h>
#include <encore/nn/models/internal/standard_layers.h>
#include <encore/nn/norm.h>
#include <encore/ops/activation.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/compare.h>
#include <encore/ops/creation.h>
#include <encore/ops/join.h>
#include <encore/ops/matmul.h>
#include <encore/ops/reduce.h>
#include <encore/ops/sequence.h>
#include <encore/ops/view.h>

namespace encore::nn {
namespace {

using namespace internal;

constexpr std::string_view regression = "regression", single_label = "single_label_classification",
                           multi_label = "multi_label_classification";

double hidden_dropout(const Config& config) {
  return config.probability("hidden_dropout_prob", 0.1);
}

void check_labels(const Tensor& labels, const Shape& shape) {
  if (labels.shape() != shape)
    fail("the labels have shape ", labels.shape(), ", but this head needs ", shape);
}

void add_class_loss(ModelOutput& output, const Tensor& labels) {
  output.loss = cross_entropy(output.logits, labels);
  output.loss_count = count_labels(labels);
}

void add_token_loss(ModelOutput& output, const Tensor& labels) {
  if (!labels.defined()) return;
  check_labels(labels, {output.logits.size(0), output.logits.size(1)});
  add_class_loss(output, mask_by_length(labels, output.lengths, ignore_label));
}

}  // namespace

ModelOutput DebertaTask::operator()(const ModelInput& input) const {
  if (!input.targets.empty()) fail("DeBERTa's heads take labels, not targets");
  ModelOutput output = encoder(input);
  input.output_logits || !input.labels.defined() ? finish(output, input.labels)
                                                 : add_loss(output, input.labels);
  return output;
}

ModelInput DebertaTask::random_input(int64_t batch, int64_t length, int64_t) const {
  ModelInput input = encoder.random_input(batch, length, 0);
  input.labels = random_labels(batch, length);
  return input;
}

DebertaForSequenceClassification::DebertaForSequenceClassification(const Config& config)
    : DebertaTask(config),
      problem_(config.text("problem_type", "")),
      pooler_dropout_(this, "pooler.dropout", config.probability("pooler_dropout", 0)),
      pooler_(this, "pooler.dense", encoder.width(), encoder.width(), standard_linear(config)),
      activation_(activation_in(config, "pooler_hidden_act", "gelu")),
      dropout_(this, "dropout", config.probability("cls_dropout", hidden_dropout(config))),
      classifier_(this, "classifier", encoder.width(), std::ssize(config.labels()),
                  standard_linear(config)) {
  if (config.integer("pooler_hidden_size", encoder.width()) != encoder.width())
    config.reject("pooler_hidden_size", "it must equal hidden_size");
  if (!problem_.empty() && problem_ != regression && problem_ != single_label &&
      problem_ != multi_label)
    config.reject("problem_type",
                  message("it must be ", regression, ", ", single_label, " or ", multi_label));
}

void DebertaForSequenceClassification::finish(ModelOutput& output, const Tensor& labels) const {
  // A copy, since a view would keep every token's state for backward.
  const Tensor first = clone(select(output.last_hidden_state, 1, 0));
  output.logits = classifier_(dropout_(activation_(pooler_(pooler_dropout_(first)))));
  if (!labels.defined()) return;
  const int64_t batch = output.logits.size(0), classes = output.logits.size(1);
  const bool one_a_row = labels.shape() == Shape{batch} || labels.shape() == Shape{batch, 1};
  if (problem_ == single_label || (problem_.empty() && classes > 1 && one_a_row)) {
    if (!one_a_row) check_labels(labels, {batch});
    const Tensor ids = flatten(labels);
    return add_class_loss(
        output, problem_.empty() ? where(ids < 0, ignore_label, ids.to(DType::i64)) : ids);
  }
  if (classes > 1 || !one_a_row) check_labels(labels, {batch, classes});
  if (problem_.empty() && classes == 1) output.logits = flatten(output.logits);
  const Tensor logits = output.logits.to(compute_type(output.logits.dtype()));
  const Tensor wanted = reshape(labels, logits.shape()).to(logits.dtype()).to(logits.device());
  output.loss_count = batch;
  if (problem_ == multi_label) {
    output.loss = binary_cross_entropy_with_logits(logits, wanted);
  } else if (problem_ == regression || classes == 1) {
    output.loss = mse_loss(logits, wanted);
  } else {
    output.loss = -mean(sum(log_softmax(logits) * wanted, 1));
  }
}

Tensor DebertaForSequenceClassification::random_labels(int64_t batch, int64_t) const {
  const int64_t classes = classifier_.weight.size(0);
  return problem_ == single_label || (problem_.empty() && classes > 1)
             ? randint(0, classes, {batch}, device())
             : rand({batch, classes}, DType::f32, device());
}

DebertaForTokenClassification::DebertaForTokenClassification(const Config& config)
    : DebertaTask(config),
      dropout_(this, "dropout", hidden_dropout(config)),
      classifier_(this, "classifier", encoder.width(), std::ssize(config.labels()),
                  standard_linear(config)) {}

void DebertaForTokenClassification::finish(ModelOutput& output, const Tensor& labels) const {
  output.logits = classifier_(dropout_(output.last_hidden_state));
  add_token_loss(output, labels);
}

Tensor DebertaForTokenClassification::random_labels(int64_t batch, int64_t length) const {
  return randint(0, classifier_.weight.size(0), {batch, length}, device());
}

DebertaForQuestionAnswering::DebertaForQuestionAnswering(const Config& config)
    : DebertaTask(config),
      outputs_(this, "qa_outputs", encoder.width(), 2, standard_linear(config)) {}

void DebertaForQuestionAnswering::finish(ModelOutput& output, const Tensor& labels) const {
  output.logits = outputs_(output.last_hidden_state);
  if (!labels.defined()) return;
  const int64_t batch = output.logits.size(0);
  check_labels(labels, {batch, 2});
  const Tensor lengths = tensor(output.lengths, {batch, 1}, labels.device());
  const Tensors places = unbind(where(labels < lengths, maximum(labels, 0), ignore_label), 1);
  constexpr double never = -1e30;  // finite, so that it is no anomaly
  const Tensor wide = output.logits.to(compute_type(output.logits.dtype()));
  const Tensors logits = unbind(mask_by_length(wide, output.lengths, never), 2);
  output.loss = (cross_entropy(logits[0], places[0]) + cross_entropy(logits[1], places[1])) / 2;
  output.loss_count = std::max(count_labels(places[0]), count_labels(places[1]));
}

Tensor DebertaForQuestionAnswering::random_labels(int64_t batch, int64_t length) const {
  return randint(0, length, {batch, 2}, device());
}

/// The config's `legacy` chooses between two sets of names. Only the older can be untied.
struct DebertaForMaskedLM::Predictions : Module {
  Predictions(Module* parent, const Config& config, const DebertaModel& encoder, bool legacy)
      : Module(parent, legacy ? "cls.predictions" : "lm_predictions.lm_head"),
        words(encoder.word_embeddings()),
        tied(!legacy || config.flag("tie_word_embeddings", true)),
        dense(this, legacy ? "transform.dense" : "dense", encoder.width(), words.size(1),
              standard_linear(config)),
        activation(activation_in(config, "hidden_act", "gelu")),
        norm(this, legacy ? "transform.LayerNorm" : "LayerNorm", words.size(1),
             config.number("layer_norm_eps", 1e-7)),
        tied_bias(this, "bias", {words.size(0)}, init::constant(0)),
        weight(!legacy ? words
               : tied  ? Parameter(this, "decoder.weight", words)
                      : Parameter(this, "decoder.weight", words.shape(), standard_weights(config))),
        bias(!legacy ? tied_bias
             : tied  ? Parameter(this, "decoder.bias", tied_bias)
                     : Parameter(this, "decoder.bias", tied_bias.shape(), init::constant(0))) {}

  Tensor transform(const Tensor& x) const { return norm(activation(dense(x))); }
  Tensor operator()(const Tensor& x) const { return linear(transform(x), weight, bias); }

  const Parameter& words;
  bool tied;
  Linear dense;
  Activation activation;
  LayerNorm norm;
  Parameter tied_bias, weight, bias;
};

DebertaForMaskedLM::DebertaForMaskedLM(const Config& config)
    : DebertaTask(config),
      predictions_(
          std::make_unique<Predictions>(this, config, encoder, config.flag("legacy", true))) {}
DebertaForMaskedLM::~DebertaForMaskedLM() = default;

void DebertaForMaskedLM::finish(ModelOutput& output, const Tensor& labels) const {
  output.logits = (*predictions_)(output.last_hidden_state);
  add_token_loss(output, labels);
}

void DebertaForMaskedLM::add_loss(ModelOutput& output, const Tensor& labels) const {
  const Tensor& x = output.last_hidden_state;
  check_labels(labels, {x.size(0), x.size(1)});
  const Tensor wanted = mask_by_length(labels, output.lengths, ignore_label);
  output.loss = linear_cross_entropy(predictions_->transform(x), predictions_->weight,
                                     predictions_->bias, wanted);
  output.loss_count = count_labels(wanted);
}

Tensor DebertaForMaskedLM::random_labels(int64_t batch, int64_t length) const {
  return randint(0, encoder.word_embeddings().size(0), {batch, length}, device());
}

}  // namespace encore::nn
