#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace encore::nn {

/// When beam search gives an input up, once it has as many finished sequences as beams.
enum class Stopping {
  /// When no open beam would beat the worst of them by ending now. transformers' default.
  heuristic,
  /// At once: `early_stopping=True`.
  early,
  /// When no open beam could beat the worst of them at any length: `early_stopping="never"`.
  exact
};

/// The defaults, and the meanings, are transformers'. Lengths count an end token, but not the start
/// token.
struct GenerationOptions {
  int64_t max_new_tokens = 20;
  /// No end token comes before this many others.
  int64_t min_new_tokens = 0;
  /// One is greedy search, or plain sampling.
  int64_t beams = 1;
  /// Sequences for each input: the best of the beams, or that many samples.
  int64_t results = 1;
  /// A score is a log-probability over `length ^ length_penalty`, so more favours longer sequences.
  double length_penalty = 1;
  Stopping stopping = Stopping::heuristic;

  /// No run of this many tokens comes twice, counting the start token. Zero allows any.
  int64_t no_repeat_ngram = 0;
  /// Above 1, makes the tokens that a sequence already has less likely.
  double repetition_penalty = 1;
  std::vector<int64_t> banned_tokens{};

  /// Whether to draw tokens, rather than take the best. The next four apply only then.
  bool sample = false;
  double temperature = 1;
  /// Draw from this many of the likeliest tokens; zero for all.
  int64_t top_k = 50;
  /// Of those, draw from the fewest that hold this share of the probability.
  double top_p = 1;
  uint64_t seed = 0;

  /// In place of the model's own.
  std::optional<int64_t> start_token{};
  std::optional<std::vector<int64_t>> end_tokens{};
};

/// A model folder's options: those of `generation_config.json`, or without that file of
/// `config.json`. `overrides` are `KEY=VALUE`, by transformers' names, as in `num_beams=4`. A
/// setting that would change the result and that encore lacks is an error.
GenerationOptions read_generation_options(const std::filesystem::path& folder,
                                          const std::vector<std::string>& overrides = {});

/// Whether that function knows `key`.
bool is_generation_setting(std::string_view key);

}  // namespace encore::nn
