#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <encore/core/random.h>
#include <encore/nn/generate/encoder_decoder.h>
#include <encore/nn/generate/options.h>

namespace encore::nn {

struct Hypothesis {
  /// Without the start token. An end token, if one came, is the last.
  std::vector<int64_t> tokens;
  /// The tokens' log-probability over `length ^ length_penalty`.
  double score = 0;
};

struct GeneratedToken {
  int64_t input = 0;
  /// Which of the input's samples. Of beams, only the best is reported.
  int64_t result = 0;
  int64_t token = 0;
};

/// Greedy search, beam search and sampling. A call switches grad mode off and eval mode on for
/// itself, so it records nothing and keeps nothing, whatever the caller's modes.
///
///     const nn::SequenceGenerator generate(model, {.max_new_tokens = 40, .beams = 4});
///     const auto best = generate(ids, lengths)[0][0].tokens;
class SequenceGenerator {
 public:
  /// Called with each token of a result, in order, as soon as it is certain: under beam search,
  /// once every beam agrees on it. To stop the search, throw.
  using Callback = std::function<void(const GeneratedToken&)>;

  /// The model must outlive the generator.
  explicit SequenceGenerator(const EncoderDecoder& model, GenerationOptions options = {});
  explicit SequenceGenerator(const EncoderDecoder&& model, GenerationOptions options = {}) = delete;

  /// For each row of `inputs`, its `results` sequences: beams best first, and fewer if the model
  /// permits fewer. A search gives a row what it gives it alone. Sampling draws on the generator's
  /// own stream, which starts at `seed` and runs on from call to call. Threads may call at once.
  std::vector<std::vector<Hypothesis>> operator()(const Tensor& inputs, const Lengths& lengths = {},
                                                  const Callback& on_token = {}) const;

  /// With the start and end tokens filled in.
  const GenerationOptions& options() const { return options_; }

 private:
  const EncoderDecoder& model_;
  GenerationOptions options_;
  mutable Generator random_;
};

}  // namespace encore::nn
