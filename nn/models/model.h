#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <encore/nn/module.h>
#include <encore/nn/weights/config.h>
#include <encore/ops/ctc.h>

namespace encore::nn {

/// What a model puts on top of its encoder.
enum class Head {
  none,
  ctc,
  /// Of a whole row; with one label, or by the config's `problem_type`, regression.
  classification,
  token_classification,
  question_answering,
  masked_lm,
  /// A decoder that writes text.
  generation
};

struct ModelInput {
  /// For Wav2Vec2 and SEW-D, audio: [batch, samples]. For a Conformer, features:
  /// [batch, frames, mel bins]. For a text model, token ids: [batch, tokens]. Like the other
  /// tensors, it is moved to the model's device.
  Tensor values{};
  /// With lengths, each row gives what it gives alone. Without, every position is signal.
  Lengths lengths{};
  /// For the loss of a CTC or generation head: what each row should produce.
  Targets targets{};
  /// For the loss of the other heads. Classification: class ids [batch], or floats for regression
  /// and for several labels at once. Token classification and masked tokens: ids [batch, tokens].
  /// Question answering: each answer's first and last token, [batch, 2].
  Tensor labels{};
  /// [batch, tokens]: which text of a pair each token is from. By default, the first.
  Tensor token_types{};
  /// [batch, frames] bools: the frames to mask, in place of those that SpecAugment would draw.
  Tensor time_mask{};
  bool output_hidden_states = false;
  bool output_attentions = false;
  /// False if only the loss is wanted. A head with a logit for each token of its vocabulary then
  /// leaves `logits` undefined, and never holds them all.
  bool output_logits = true;
};

struct ModelOutput {
  /// Defined if the input has targets or labels.
  Tensor loss;
  /// What `loss` is a mean over: rows, or labelled tokens. Zero if it is a sum.
  int64_t loss_count = 0;
  /// Defined if the model has a head. For question answering [batch, tokens, 2]: start, then end.
  Tensor logits;
  /// The encoder's result: [batch, frames, width].
  Tensor last_hidden_state;
  /// The frames of each row. What lies beyond them means nothing.
  Lengths lengths;
  /// If asked for: the input of each layer, and then the output of the last.
  Tensors hidden_states;
  /// If asked for: each layer's [batch, heads, frames, frames]; undefined where layerdrop skipped
  /// it.
  Tensors attentions;
  /// If asked for, and there is a decoder: the same for it.
  Tensors decoder_hidden_states, decoder_attentions, cross_attentions;
  /// The rows whose targets cannot fit their frames. They add nothing to the loss.
  std::vector<int64_t> infeasible_rows;
  /// Of a bare BERT that has its pooler: [batch, width], from each row's first token.
  Tensor pooler_output{};
};

/// A published architecture, with PyTorch's names for its weights.
class Model : public Module {
 public:
  virtual ModelOutput operator()(const ModelInput& input) const = 0;

  /// A batch of noise from the default generator, for measurements, with what a loss needs.
  /// `target_length` is the labels in each row; zero chooses a length that fits.
  virtual ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const = 0;

  /// The shortest row that the model takes.
  virtual int64_t shortest_input() const = 0;
  /// How many frames the encoder makes of a row of this length.
  virtual int64_t frames(int64_t length) const { return length; }
  virtual Head head() const = 0;

  const Config& config() const { return config_; }
  Device device() const { return parameters().at(0).device(); }

 protected:
  Model(Module* parent, std::string name, Config config)
      : Module(parent, std::move(name)), config_(std::move(config)) {}

 private:
  Config config_;
};

}  // namespace encore::nn
