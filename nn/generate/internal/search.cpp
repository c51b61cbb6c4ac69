#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include <encore/nn/generate/internal/search.h>

namespace encore::internal {

Search::Search(const nn::GenerationOptions& options, int64_t input)
    : options_(&options), input_(input), beams_{{{}, 0, input}} {}

int64_t Search::choices_wanted(const nn::GenerationOptions& options) {
  if (options.beams == 1) return 1;
  return options.beams * std::max<int64_t>(2, 1 + std::ssize(*options.end_tokens));
}

double Search::score(double log_probability, size_t length) const {
  if (log_probability == 0) return 0;
  return log_probability / std::pow(static_cast<double>(length), options_->length_penalty);
}

void Search::finish(const Beam& beam) {
  const double value = score(beam.log_probability, beam.tokens.size());
  finished_.insert(
      std::ranges::upper_bound(finished_, value, std::greater(), &nn::Hypothesis::score),
      {beam.tokens, value});
  if (std::ssize(finished_) > options_->beams) finished_.pop_back();
}

bool Search::may_improve() const {
  if (std::ssize(finished_) < options_->beams) return true;
  if (options_->stopping == nn::Stopping::early) return false;
  // A log-probability only falls, so with a positive penalty the longest ending is the best case.
  const bool longest = options_->stopping == nn::Stopping::exact && options_->length_penalty > 0;
  const size_t length = longest ? options_->max_new_tokens : beams_[0].tokens.size();
  return score(beams_[0].log_probability, length) > finished_.back().score;
}

void Search::advance(std::span<const Choice> choices, int64_t first_row) {
  struct Candidate {
    size_t beam;
    Choice choice;
  };
  const double temperature = options_->sample ? options_->temperature : 1;
  std::vector<Candidate> candidates;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (choices[i].token < 0) continue;
    const size_t beam = i / (choices.size() / beams_.size());
    const double so_far = beams_[beam].log_probability;
    candidates.push_back({beam,
                          {choices[i].token, so_far + choices[i].log_probability,
                           so_far / temperature + choices[i].rank}});
  }
  std::ranges::stable_sort(candidates, std::greater(),
                           [](const Candidate& candidate) { return candidate.choice.rank; });
  candidates.resize(std::min<size_t>(candidates.size(), choices_wanted(*options_)));

  // Where no token is permitted and nothing has ended, the beams are all the answer there is.
  if (candidates.empty() && finished_.empty()) {
    for (const Beam& beam : beams_) finish(beam);
  }
  std::vector<Beam> next;
  for (int64_t place = 0; place < std::ssize(candidates); ++place) {
    const auto& [from, choice] = candidates[place];
    Beam beam{beams_[from].tokens, choice.log_probability, first_row + static_cast<int64_t>(from)};
    beam.tokens.push_back(choice.token);
    if (std::ssize(beam.tokens) < options_->max_new_tokens &&
        std::ranges::count(*options_->end_tokens, choice.token) == 0) {
      next.push_back(std::move(beam));
    } else if (place < options_->beams) {
      finish(beam);
    }
  }
  std::ranges::stable_sort(next, std::greater(), &Beam::log_probability);
  next.resize(std::min<size_t>(next.size(), options_->beams));
  beams_ = std::move(next);
  if (!beams_.empty() && !may_improve()) beams_.clear();
}

std::vector<int64_t> Search::take_certain() {
  // A finished sequence that is not the best one now never will be.
  const std::vector<int64_t>& best = finished_.empty() ? beams_[0].tokens : finished_[0].tokens;
  auto end = best.end();
  for (const Beam& beam : beams_)
    end = std::mismatch(best.begin(), end, beam.tokens.begin(), beam.tokens.end()).first;
  const auto first = static_cast<ptrdiff_t>(std::exchange(taken_, end - best.begin()));
  return {best.begin() + first, end};
}

}  // namespace encore::internal
