#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <encore/core/tensor.h>

// What a model implements so that a `SequenceGenerator` can decode with it.

namespace encore::nn {

/// The most that one call of the generator asks of a decoder.
struct DecoderLimits {
  int64_t rows = 0, steps = 0;
};

/// One step's rows. Each is an unfinished sequence, so their number and order change from step to
/// step.
struct DecoderStep {
  /// The tokens generated so far: 0 at the first step.
  int64_t position = 0;
  /// [rows, position + 1] ids on the CPU: each sequence so far, after its start token.
  Tensor tokens;
  /// [rows] ids on the CPU: the last column of `tokens`.
  Tensor last_tokens;
  /// For each row, which of the encoder's inputs it answers.
  std::vector<int64_t> inputs;
  /// For each row, the row of the step before that it continues; at the first step, its input. A
  /// recurrent decoder picks its state by these.
  std::vector<int64_t> parents;
};

/// Returns the logits of each row's next token: [rows, vocabulary]. -inf rules a token out. It
/// holds the state of one call, such as the encoder's result and a `KeyValueCache`.
using Decoder = std::function<Tensor(const DecoderStep&)>;

struct BoundaryTokens {
  /// What the decoder is given first.
  int64_t start = 0;
  /// Each of these ends a sequence.
  std::vector<int64_t> ends{};
};

class EncoderDecoder {
 public:
  virtual ~EncoderDecoder() = default;

  /// Encodes a batch, [batch, time, ...] with its lengths or none, and returns its decoder.
  virtual Decoder start_decoding(const Tensor& inputs, const Lengths& lengths,
                                 const DecoderLimits& limits) const = 0;
  virtual BoundaryTokens boundary_tokens() const = 0;
};

class Model;

/// A loaded model's decoding interface. An error if it has no decoder.
const EncoderDecoder& as_encoder_decoder(const Model& model);

}  // namespace encore::nn
