#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <encore/nn/generate/generator.h>

namespace encore::internal {

/// One way to go on from a beam, as the `choose` kernel gives it.
struct Choice {
  /// -1 for none.
  int64_t token;
  double log_probability;
  /// The same, or when sampling that over the temperature, with noise.
  double rank;
};

/// The search for one input, or for one of its samples, on the host. Greedy search and plain
/// sampling are searches with one beam.
class Search {
 public:
  struct Beam {
    std::vector<int64_t> tokens;
    double log_probability = 0;
    /// The decoder's row in the step that made it.
    int64_t parent = 0;
  };

  /// The options have their end tokens filled in, and outlive the search.
  Search(const nn::GenerationOptions& options, int64_t input);

  /// How many choices each beam needs: enough that, with those that end, the beams stay full.
  static int64_t choices_wanted(const nn::GenerationOptions& options);

  int64_t input() const { return input_; }
  /// The open beams, best first. None once the search is over.
  const std::vector<Beam>& beams() const { return beams_; }
  /// Best first.
  const std::vector<nn::Hypothesis>& finished() const { return finished_; }

  /// `choices` has equally many for each beam, whose rows in this step start at `first_row`.
  void advance(std::span<const Choice> choices, int64_t first_row);

  /// The tokens of the best sequence that have become certain since the last call.
  std::vector<int64_t> take_certain();

 private:
  double score(double log_probability, size_t length) const;
  void finish(const Beam& beam);
  bool may_improve() const;

  const nn::GenerationOptions* options_;
  int64_t input_;
  std::vector<Beam> beams_;
  std::vector<nn::Hypothesis> finished_;
  size_t taken_ = 0;
};

}  // namespace encore::internal
