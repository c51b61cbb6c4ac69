#pragma once

#include <memory>

#include <encore/nn/generate/encoder_decoder.h>
#include <encore/nn/models/model.h>

// T5 (Raffel et al., 2020), in its original and v1.1 layouts, which Flan-T5 shares, with
// transformers' config keys and weight names. Load one with `load_model`, or construct it for
// random weights.

namespace encore::nn {

/// The bare encoder.
class T5EncoderModel : public Model {
 public:
  T5EncoderModel(Module* parent, std::string name, const Config& config);
  explicit T5EncoderModel(const Config& config) : T5EncoderModel(nullptr, "", config) {}
  ~T5EncoderModel() override;

  ModelOutput operator()(const ModelInput& input) const override;
  ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const override;
  int64_t shortest_input() const override { return 1; }
  Head head() const override { return Head::none; }

  int64_t width() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

/// Encoder and decoder. To write text, give it to a `SequenceGenerator`.
class T5ForConditionalGeneration : public Model, public EncoderDecoder {
 public:
  explicit T5ForConditionalGeneration(const Config& config);
  ~T5ForConditionalGeneration() override;

  /// The decoder reads `targets`, moved one place to the right, and the loss is the mean over their
  /// tokens; `ignore_label` among them is left out. Without targets, only the encoder runs.
  ModelOutput operator()(const ModelInput& input) const override;
  ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const override;
  int64_t shortest_input() const override { return 1; }
  Head head() const override { return Head::generation; }

  Decoder start_decoding(const Tensor& inputs, const Lengths& lengths,
                         const DecoderLimits& limits) const override;
  BoundaryTokens boundary_tokens() const override;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace encore::nn
