#include <algorithm>

#include <encore/cli/study/search.h>
#include <encore/core/memory.h>

namespace encore::cli {
namespace {

/// The peak at a batch, or none if a budget cannot be met there.
std::optional<int64_t> peak_at(Subject& dry, int64_t batch, Policy policy) {
  try {
    dry.set_batch(batch);
    return dry.measure(policy).peak_bytes;
  } catch (const OutOfMemory&) {
    return std::nullopt;
  }
}

}  // namespace

// A peak is nearly a straight line in the batch, so the last two give a good guess at the next.
// Under a budget it is flat, and only doubling and halving are left.
int64_t largest_fitting_batch(Subject& subject, Policy policy, int64_t limit) {
  Subject& dry = subject.dry();
  const MemoryLimit unlimited(meta(), std::nullopt);
  const bool is_budget = policy.budget_bytes().has_value();
  if (is_budget) policy = Policy::budget(std::min(*policy.budget_bytes(), limit));
  constexpr int most_guesses = 8, most_growth = 64;
  int64_t fits = 0, fails = largest_batch + 1;
  double last_batch = 0, last_peak = 0;
  for (int64_t batch = 1, tries = 0; fits + 1 < fails; ++tries) {
    const std::optional<int64_t> peak = peak_at(dry, batch, policy);
    (peak && *peak <= limit ? fits : fails) = batch;
    const double slope = (static_cast<double>(peak.value_or(0)) - last_peak) /
                         (static_cast<double>(batch) - last_batch);
    last_batch = static_cast<double>(batch);
    last_peak = static_cast<double>(peak.value_or(0));
    double next = fails > largest_batch ? 2 * last_batch : static_cast<double>(fits + fails) / 2;
    if (!is_budget && peak && slope > 0 && tries < most_guesses)
      next = std::min(last_batch + (static_cast<double>(limit) - last_peak) / slope,
                      most_growth * last_batch);
    batch = std::min(std::max(static_cast<int64_t>(std::max(next, 0.0)), fits + 1), fails - 1);
  }
  dry.set_batch(0);
  return fits;
}

FittingBudget least_fitting_budget(Subject& subject, int64_t too_small, double most_redone) {
  Subject& dry = subject.dry();
  const MemoryLimit unlimited(meta(), std::nullopt);
  const nn::StudyResult roomy = dry.measure(Policy::budget(INT64_MAX));
  FittingBudget best{roomy.peak_bytes, roomy};
  while (best.bytes - too_small > best.bytes / 200 + 1) {
    const int64_t bytes = too_small + (best.bytes - too_small) / 2;
    const std::optional<nn::StudyResult> result = dry.try_measure(Policy::budget(bytes));
    if (result && static_cast<double>(result->recomputed_flops) <=
                      most_redone * static_cast<double>(result->forward_flops)) {
      best = {bytes, *result};
    } else {
      too_small = bytes;
    }
  }
  return best;
}

std::vector<nn::StudyResult> sweep_budgets(Subject& subject) {
  constexpr int steps = 24;
  const FittingBudget least = least_fitting_budget(subject, 0, 2);
  Subject& dry = subject.dry();
  const MemoryLimit unlimited(meta(), std::nullopt);
  const auto range = static_cast<double>(dry.measure(Policy::none).peak_bytes - least.bytes);
  std::vector<nn::StudyResult> results{least.result};
  for (int step = 1; step <= steps; ++step) {
    const double share =
        static_cast<double>(step * step) / (steps * steps);  // it bends at the low end
    if (const auto result =
            dry.try_measure(Policy::budget(least.bytes + static_cast<int64_t>(range * share))))
      results.push_back(*result);
  }
  std::ranges::stable_sort(results, {}, &nn::StudyResult::peak_bytes);
  return results;
}

}  // namespace encore::cli
