#include <algorithm>

#include <encore/autograd/observer.h>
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

/// Ends a step that redoes too much, which near the least budget could take quadratic time.
class ReplayLimit : public Observer {
 public:
  explicit ReplayLimit(double flops) : left_(flops) {}
  void on_end(const OpInfo& op, int64_t flops) override {
    left_ -= op.phase == Phase::replay ? static_cast<double>(flops) : 0;
    if (left_ < 0) throw OutOfMemory("the step redoes too much");
  }

 private:
  double left_;
};

int64_t round_up_to_three_digits(int64_t bytes) {
  int64_t unit = 1;
  while (bytes / unit >= 1000) unit *= 10;
  return (bytes + unit - 1) / unit * unit;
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
    ReplayLimit limit(most_redone * static_cast<double>(roomy.forward_flops));
    const Observing watch(limit);
    if (const std::optional<StudyResult> result = attempt(dry_run, Policy::budget(bytes))) {
      best = {bytes, *result};
    } else {
      too_small = bytes;
    }
  }
  return best;
}

std::vector<FittingBudget> sweep_budgets(const DryRun& dry_run) {
  constexpr int steps = 16;
  const int64_t least = least_fitting_budget(dry_run, 2).bytes;
  const MemoryLimit unlimited(meta(), std::nullopt);
  const auto range = static_cast<double>(dry_run(Policy::budget(INT64_MAX)).peak_bytes - least);
  std::vector<FittingBudget> budgets;
  for (int step = 0; step <= steps; ++step) {
    const double share = static_cast<double>(step * step) / (steps * steps);  // it bends low down
    const int64_t bytes = round_up_to_three_digits(least + static_cast<int64_t>(range * share));
    if (!budgets.empty() && budgets.back().bytes == bytes) continue;
    if (const auto result = attempt(dry_run, Policy::budget(bytes)))
      budgets.push_back({bytes, *result});
  }
  return budgets;
}

}  // namespace encore::nn
