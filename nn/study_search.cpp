#include <algorithm>

#include <encore/core/memory.h>
#include <encore/nn/study_search.h>

namespace encore::nn {
namespace {

/// None if it runs out of memory.
template <class Run, class... Args>
std::optional<StudyResult> attempt(const Run& dry_run, Args... args) {
  try {
    return dry_run(args...);
  } catch (const OutOfMemory&) {
    return std::nullopt;
  }
}

}  // namespace

// A peak is nearly a straight line in the batch, so the last two give a good guess at the next.
// Under a budget it is flat, and only doubling and halving are left.
int64_t largest_fitting_batch(const DryRunOfBatch& dry_run, Policy policy, int64_t limit,
                              int64_t most) {
  if (limit < 0) fail("largest_fitting_batch: the limit cannot be negative, got ", limit);
  if (most < 1 || most > INT32_MAX)
    fail("largest_fitting_batch: `most` must be from 1 to ", INT32_MAX, ", got ", most);
  const MemoryLimit unlimited(meta(), std::nullopt);
  const bool is_budget = policy.budget_bytes().has_value();
  if (is_budget) policy = Policy::budget(std::min(*policy.budget_bytes(), limit));
  constexpr int most_guesses = 8, most_growth = 64;
  int64_t fits = 0, fails = most + 1;
  double last_batch = 0, last_peak = 0;
  for (int64_t batch = 1, tries = 0; fits + 1 < fails; ++tries) {
    const std::optional<StudyResult> result = attempt(dry_run, policy, batch);
    const double peak = result ? static_cast<double>(result->peak_bytes) : 0;
    (result && result->peak_bytes <= limit ? fits : fails) = batch;
    const double slope = (peak - last_peak) / (static_cast<double>(batch) - last_batch);
    last_batch = static_cast<double>(batch);
    last_peak = peak;
    double next = fails > most ? 2 * last_batch : static_cast<double>(fits + fails) / 2;
    if (!is_budget && result && slope > 0 && tries < most_guesses)
      next = std::min(last_batch + (static_cast<double>(limit) - last_peak) / slope,
                      most_growth * last_batch);
    batch = std::min(std::max(static_cast<int64_t>(std::max(next, 0.0)), fits + 1), fails - 1);
  }
  return fits;
}

FittingBudget least_fitting_budget(const DryRun& dry_run, double most_redone, int64_t too_small) {
  too_small = std::max<int64_t>(too_small, 0);
  const MemoryLimit unlimited(meta(), std::nullopt);
  const StudyResult roomy = dry_run(Policy::budget(INT64_MAX));
  FittingBudget best{roomy.peak_bytes, roomy};
  while (best.bytes - too_small > best.bytes / 200 + 1) {
    const int64_t bytes = too_small + (best.bytes - too_small) / 2;
    const std::optional<StudyResult> result = attempt(dry_run, Policy::budget(bytes));
    if (result && static_cast<double>(result->recomputed_flops) <=
                      most_redone * static_cast<double>(result->forward_flops)) {
      best = {bytes, *result};
    } else {
      too_small = bytes;
    }
  }
  return best;
}

std::vector<StudyResult> sweep_budgets(const DryRun& dry_run) {
  constexpr int steps = 24;
  const FittingBudget least = least_fitting_budget(dry_run, 2);
  const MemoryLimit unlimited(meta(), std::nullopt);
  const auto range = static_cast<double>(dry_run(Policy::none).peak_bytes - least.bytes);
  std::vector<StudyResult> results{least.result};
  for (int step = 1; step <= steps; ++step) {
    const double share =
        static_cast<double>(step * step) / (steps * steps);  // it bends at the low end
    if (const auto result =
            attempt(dry_run, Policy::budget(least.bytes + static_cast<int64_t>(range * share))))
      results.push_back(*result);
  }
  std::ranges::stable_sort(results, {}, &StudyResult::peak_bytes);
  return results;
}

}  // namespace encore::nn
