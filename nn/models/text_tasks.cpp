#include <type_traits>
#include <utility>

#include <encore/nn/internal/packing.h>
#include <encore/nn/models/bert.h>
#include <encore/nn/models/deberta.h>
#include <encore/nn/models/internal/standard_layers.h>
#include <encore/nn/models/internal/text_head_layout.h>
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

namespace encore::internal {

/// Its weights belong directly to the model that owns it.
class TokenPredictions {
 public:
  TokenPredictions(nn::Module* model, const nn::Config& config, const TextHeadLayout::Masked& names,
                   int64_t width, const nn::Parameter& words)
      : is_tied_(names.decoder_weight.empty() || config.flag("tie_word_embeddings", true)),
        dense_(model, names.dense, width, words.size(1), standard_linear(config)),
        activation_(names.activation),
        norm_(model, names.norm, words.size(1), names.epsilon),
        tied_bias_(model, names.bias, {words.size(0)}, nn::init::constant(0)),
        weight_(like(words, model, names.decoder_weight, standard_weights(config))),
        bias_(like(tied_bias_, model, names.decoder_bias, nn::init::constant(0))) {}

  Tensor operator()(const Tensor& x) const { return linear(transform(x), weight_, bias_); }
  Tensor loss(const Tensor& x, const Tensor& labels) const {
    return linear_cross_entropy(transform(x), weight_, bias_, labels);
  }

 private:
  /// `other` itself if there is no name; otherwise tied to it, or only of its shape.
  nn::Parameter like(const nn::Parameter& other, nn::Module* model, const std::string& name,
                     const nn::Init& init) const {
    if (name.empty()) return other;
    return is_tied_ ? nn::Parameter(model, name, other)
                    : nn::Parameter(model, name, other.shape(), init);
  }
  Tensor transform(const Tensor& x) const { return norm_(activation_(dense_(x))); }

  bool is_tied_;
  nn::Linear dense_;
  Activation activation_;
  nn::LayerNorm norm_;
  nn::Parameter tied_bias_, weight_, bias_;
};

}  // namespace encore::internal

namespace encore::nn {
namespace {

using namespace internal;

constexpr std::string_view regression = "regression", single_label = "single_label_classification",
                           multi_label = "multi_label_classification";

template <class Encoder>
TextHeadLayout layout_of(const Config& config) {
  return std::is_same_v<Encoder, BertModel> ? bert_head_layout(config)
                                            : deberta_head_layout(config);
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

template <class Encoder>
TextTask<Encoder>::TextTask(const Config& config)
    : Model(nullptr, "", config), encoder(this, layout_of<Encoder>(config).encoder, config) {}

template <class Encoder>
ModelOutput TextTask<Encoder>::operator()(const ModelInput& input) const {
  if (!input.targets.empty()) fail("a text encoder's heads take labels, not targets");
  ModelOutput output = encoder(input);
  input.output_logits || !input.labels.defined() ? finish(output, input.labels)
                                                 : add_loss(output, input.labels);
  return output;
}

template <class Encoder>
ModelInput TextTask<Encoder>::random_input(int64_t batch, int64_t length, int64_t) const {
  ModelInput input = encoder.random_input(batch, length, 0);
  input.labels = random_labels(batch, length);
  return input;
}

template <class Encoder>
TextForSequenceClassification<Encoder>::TextForSequenceClassification(const Config& config)
    : TextForSequenceClassification(config, layout_of<Encoder>(config)) {}

template <class Encoder>
TextForSequenceClassification<Encoder>::TextForSequenceClassification(const Config& config,
                                                                      const TextHeadLayout& layout)
    : TextTask<Encoder>(config),
      problem_(config.text("problem_type", "")),
      has_soft_labels_(layout.has_soft_labels),
      pooler_dropout_(this, "pooler.dropout", layout.pooler_dropout),
      pooler_(this, layout.pooler, this->encoder.width(), this->encoder.width(),
              standard_linear(config)),
      activation_(layout.pooler_activation),
      dropout_(this, "dropout", layout.classifier_dropout),
      classifier_(this, layout.classifier, this->encoder.width(), std::ssize(config.labels()),
                  standard_linear(config)) {
  if (std::is_same_v<Encoder, DebertaModel> &&
      config.integer("pooler_hidden_size", this->encoder.width()) != this->encoder.width())
    config.reject("pooler_hidden_size", "it must equal hidden_size");
  if (!problem_.empty() && problem_ != regression && problem_ != single_label &&
      problem_ != multi_label)
    config.reject("problem_type",
                  message("it must be ", regression, ", ", single_label, " or ", multi_label));
}

template <class Encoder>
void TextForSequenceClassification<Encoder>::finish(ModelOutput& output,
                                                    const Tensor& labels) const {
  // A copy, since a view would keep every token's state for backward.
  const Tensor first = clone(select(output.last_hidden_state, 1, 0));
  output.logits = classifier_(dropout_(activation_(pooler_(pooler_dropout_(first)))));
  if (!labels.defined()) return;
  const int64_t batch = output.logits.size(0), classes = output.logits.size(1);
  const bool one_a_row = labels.shape() == Shape{batch} || labels.shape() == Shape{batch, 1};
  if (problem_ == single_label || (problem_.empty() && classes > 1 && one_a_row)) {
    if (classes == 1) this->config().reject("problem_type", "it needs at least two labels");
    if (!one_a_row) check_labels(labels, {batch});
    const Tensor ids = flatten(labels);
    return add_class_loss(
        output, problem_.empty() ? where(ids < 0, ignore_label, ids.to(DType::i64)) : ids);
  }
  if (classes > 1 || !one_a_row) check_labels(labels, {batch, classes});
  if (has_soft_labels_ && problem_.empty() && classes == 1) output.logits = flatten(output.logits);
  const Tensor logits = output.logits.to(compute_type(output.logits.dtype()));
  const Tensor wanted = reshape(labels, logits.shape()).to(logits.dtype()).to(logits.device());
  output.loss_count = batch;
  if (problem_ == multi_label || (problem_.empty() && classes > 1 && !has_soft_labels_)) {
    output.loss = binary_cross_entropy_with_logits(logits, wanted);
  } else if (problem_ == regression || classes == 1) {
    output.loss = mse_loss(logits, wanted);
  } else {
    output.loss = -mean(sum(log_softmax(logits) * wanted, 1));
  }
}

template <class Encoder>
Tensor TextForSequenceClassification<Encoder>::random_labels(int64_t batch, int64_t) const {
  const int64_t classes = classifier_.weight.size(0);
  return problem_ == single_label || (problem_.empty() && classes > 1)
             ? randint(0, classes, {batch}, this->device())
             : rand({batch, classes}, DType::f32, this->device());
}

template <class Encoder>
TextForTokenClassification<Encoder>::TextForTokenClassification(const Config& config)
    : TextTask<Encoder>(config),
      dropout_(this, "dropout", layout_of<Encoder>(config).token_dropout),
      classifier_(this, "classifier", this->encoder.width(), std::ssize(config.labels()),
                  standard_linear(config)) {}

template <class Encoder>
void TextForTokenClassification<Encoder>::finish(ModelOutput& output, const Tensor& labels) const {
  output.logits = classifier_(dropout_(output.last_hidden_state));
  add_token_loss(output, labels);
}

template <class Encoder>
Tensor TextForTokenClassification<Encoder>::random_labels(int64_t batch, int64_t length) const {
  return randint(0, classifier_.weight.size(0), {batch, length}, this->device());
}

template <class Encoder>
TextForQuestionAnswering<Encoder>::TextForQuestionAnswering(const Config& config)
    : TextTask<Encoder>(config),
      dropout_(this, "dropout", layout_of<Encoder>(config).answer_dropout),
      outputs_(this, "qa_outputs", this->encoder.width(), 2, standard_linear(config)) {}

template <class Encoder>
void TextForQuestionAnswering<Encoder>::finish(ModelOutput& output, const Tensor& labels) const {
  output.logits = outputs_(dropout_(output.last_hidden_state));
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

template <class Encoder>
Tensor TextForQuestionAnswering<Encoder>::random_labels(int64_t batch, int64_t length) const {
  return randint(0, length, {batch, 2}, this->device());
}

template <class Encoder>
TextForMaskedLM<Encoder>::TextForMaskedLM(const Config& config)
    : TextTask<Encoder>(config),
      predictions_(std::make_unique<TokenPredictions>(
          this, config, layout_of<Encoder>(config).masked, this->encoder.width(),
          this->encoder.word_embeddings())) {}
template <class Encoder>
TextForMaskedLM<Encoder>::~TextForMaskedLM() = default;

template <class Encoder>
void TextForMaskedLM<Encoder>::finish(ModelOutput& output, const Tensor& labels) const {
  output.logits = (*predictions_)(output.last_hidden_state);
  add_token_loss(output, labels);
}

template <class Encoder>
void TextForMaskedLM<Encoder>::add_loss(ModelOutput& output, const Tensor& labels) const {
  const Tensor& x = output.last_hidden_state;
  check_labels(labels, {x.size(0), x.size(1)});
  const Tensor wanted = mask_by_length(labels, output.lengths, ignore_label);
  const Packing packing(output.lengths, x.size(1), x.device());
  const Packing::Scope for_hooks(packing);
  const Tensor valid = packing.pack(x);
  output.loss = predictions_->loss(valid, packing.pack(wanted));
  output.loss_count = count_labels(wanted);
}

template <class Encoder>
Tensor TextForMaskedLM<Encoder>::random_labels(int64_t batch, int64_t length) const {
  return randint(0, this->encoder.word_embeddings().size(0), {batch, length}, this->device());
}

template class TextTask<BertModel>;
template class TextForSequenceClassification<BertModel>;
template class TextForTokenClassification<BertModel>;
template class TextForQuestionAnswering<BertModel>;
template class TextForMaskedLM<BertModel>;
template class TextTask<DebertaModel>;
template class TextForSequenceClassification<DebertaModel>;
template class TextForTokenClassification<DebertaModel>;
template class TextForQuestionAnswering<DebertaModel>;
template class TextForMaskedLM<DebertaModel>;

}  // namespace encore::nn
