#pragma once

#include <encore/nn/dropout.h>
#include <encore/nn/models/internal/standard_layers.h>
#include <encore/nn/models/model.h>

// Heads for speech encoders. Their weights belong directly to the model that owns them.

namespace encore::internal {

/// A CTC loss as a config sets it up.
class CtcObjective {
 public:
  CtcObjective(const nn::Config& config, int64_t classes, const CtcOptions& defaults);

  /// From the output's logits, if the input has targets.
  void add_loss(nn::ModelOutput& output, const nn::ModelInput& input) const;
  Targets random_targets(int64_t batch, int64_t frames, int64_t length) const;

 private:
  int64_t classes_;
  CtcOptions loss_;
};

class CtcHead {
 public:
  CtcHead(nn::Module* owner, const nn::Config& config, int64_t width, Reduction usual_reduction);

  /// Adds logits and, given targets, the loss.
  nn::ModelOutput operator()(nn::ModelOutput output, const nn::ModelInput& input) const;
  const CtcObjective& objective() const { return objective_; }

 private:
  nn::Dropout dropout_;
  nn::Linear projection_;
  CtcObjective objective_;
};

class UtteranceClassifier {
 public:
  UtteranceClassifier(nn::Module* owner, const nn::Config& config, int64_t width, int64_t layers);

  /// Whether it reads every layer's hidden state.
  bool mixes_layers() const { return layer_weights_.defined(); }
  /// Adds logits and, given labels, the loss. A hidden state's position stands for `squeeze`
  /// frames.
  nn::ModelOutput operator()(nn::ModelOutput output, const nn::ModelInput& input,
                             int64_t squeeze) const;
  Tensor random_labels(int64_t batch) const;

 private:
  nn::Parameter layer_weights_;
  nn::Linear projector_, classifier_;
};

}  // namespace encore::internal
