#include <algorithm>

#include <encore/nn/models/internal/speech_heads.h>
#include <encore/ops/activation.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/creation.h>
#include <encore/ops/join.h>
#include <encore/ops/sequence.h>
#include <encore/ops/view.h>

namespace encore::internal {
namespace {

Reduction reduction_in(const nn::Config& config, Reduction fallback) {
  if (!config.has("ctc_loss_reduction")) return fallback;
  const std::string name = config.text("ctc_loss_reduction", "");
  if (name == "sum") return Reduction::sum;
  if (name == "mean") return Reduction::mean;
  if (name != "none") config.reject("ctc_loss_reduction", "it must be sum, mean or none");
  return Reduction::none;
}

}  // namespace

CtcObjective::CtcObjective(const nn::Config& config, int64_t classes, const CtcOptions& defaults)
    : classes_(classes),
      loss_{.blank = config.integer("pad_token_id", defaults.blank, 0),
            .reduction = reduction_in(config, defaults.reduction),
            .warn_infeasible = !config.flag("ctc_zero_infinity", !defaults.warn_infeasible)} {}

void CtcObjective::add_loss(nn::ModelOutput& output, const nn::ModelInput& input) const {
  if (input.labels.defined()) fail("a CTC head takes targets, not labels");
  if (input.targets.empty()) return;
  CtcOptions options = loss_;
  options.lengths = output.lengths;
  output.loss = ctc_loss(output.logits, input.targets, options);
  output.loss_count = loss_.reduction == Reduction::mean ? std::ssize(input.targets) : 0;
  output.infeasible_rows = ctc_infeasible_rows(input.targets, output.lengths);
}

Targets CtcObjective::random_targets(int64_t batch, int64_t frames, int64_t length) const {
  constexpr int64_t usual_frames_per_label = 4;
  if (length > frames) fail("a row of ", frames, " frames cannot hold ", length, " labels");
  Targets targets(batch,
                  std::vector<int64_t>(
                      length > 0 ? length : std::max<int64_t>(frames / usual_frames_per_label, 1)));
  for (std::vector<int64_t>& target : targets) {
    for (int64_t& label : target) {
      label = default_generator().below(classes_ - 1);
      label += label >= loss_.blank ? 1 : 0;
    }
  }
  return targets;
}

CtcHead::CtcHead(nn::Module* owner, const nn::Config& config, int64_t width,
                 Reduction usual_reduction)
    : dropout_(owner, "dropout", config.probability("final_dropout", 0.1)),
      projection_(owner, "lm_head", width, config.integer("vocab_size", 32),
                  standard_linear(config)),
      objective_(config, projection_.weight.size(0), {.reduction = usual_reduction}) {}

nn::ModelOutput CtcHead::operator()(nn::ModelOutput output, const nn::ModelInput& input) const {
  output.logits = projection_(dropout_(output.last_hidden_state));
  objective_.add_loss(output, input);
  return output;
}

UtteranceClassifier::UtteranceClassifier(nn::Module* owner, const nn::Config& config, int64_t width,
                                         int64_t layers)
    : layer_weights_(config.flag("use_weighted_layer_sum", false)
                         ? nn::Parameter(owner, "layer_weights", {layers + 1},
                                         nn::init::constant(1 / static_cast<double>(layers + 1)))
                         : nn::Parameter()),
      projector_(owner, "projector", width, config.integer("classifier_proj_size", 256),
                 standard_linear(config)),
      classifier_(owner, "classifier", projector_.weight.size(0), std::ssize(config.labels()),
                  standard_linear(config)) {}

nn::ModelOutput UtteranceClassifier::operator()(nn::ModelOutput output, const nn::ModelInput& input,
                                                int64_t squeeze) const {
  if (!input.targets.empty()) fail("a classification head takes labels, not targets");
  // Means commute with weighted sums and the projector, so each runs on one vector a row.
  Tensor pooled;
  if (mixes_layers()) {
    Lengths lengths = output.lengths;
    for (int64_t& length : lengths) length /= squeeze;
    const Tensors shares = unbind(softmax(layer_weights_));
    for (size_t i = 0; i < shares.size(); ++i) {
      const Tensor part = shares[i] * mean_by_length(output.hidden_states.at(i), lengths);
      pooled = i == 0 ? part : pooled + part;
    }
  } else {
    pooled = mean_by_length(output.last_hidden_state, output.lengths);
  }
  if (!input.output_hidden_states) output.hidden_states.clear();
  output.logits = classifier_(projector_(pooled));
  if (input.labels.defined()) {
    output.loss = cross_entropy(output.logits, flatten(input.labels));
    output.loss_count = count_labels(input.labels);
  }
  return output;
}

Tensor UtteranceClassifier::random_labels(int64_t batch) const {
  return randint(0, classifier_.weight.size(0), {batch}, classifier_.weight.device());
}

}  // namespace encore::internal
