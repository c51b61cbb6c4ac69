#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <encore/nn/study.h>

// Questions about memory that several dry runs answer. Each takes a function that calls `study` on
// a model on `meta()`, and lifts any `MemoryLimit` there while it searches.

namespace encore::nn {

/// One step under a policy. It throws `OutOfMemory` for a budget that cannot be met.
using DryRun = std::function<StudyResult(Policy policy)>;
/// The same, with that many rows.
using DryRunOfBatch = std::function<StudyResult(Policy policy, int64_t batch)>;

/// A batch, up to `most`, whose peak is at most `limit` bytes while that of one more row is not.
/// Zero if not even one row fits.
int64_t largest_fitting_batch(const DryRunOfBatch& dry_run, Policy policy, int64_t limit,
                              int64_t most = 1 << 20);

struct FittingBudget {
  int64_t bytes = 0;
  StudyResult result{};
};

/// Within half a percent of the least budget that fits and redoes at most `most_redone` forward
/// passes. It looks only above `too_small`.
FittingBudget least_fitting_budget(const DryRun& dry_run, double most_redone,
                                   int64_t too_small = 0);

/// Up to 17 round budgets that fit, in rising order: from where two forward passes are redone, up
/// to keeping everything.
std::vector<FittingBudget> sweep_budgets(const DryRun& dry_run);

}  // namespace encore::nn
