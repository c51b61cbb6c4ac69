#pragma once

#include <vector>

#include <encore/cli/study/subject.h>

// Questions that several dry runs answer.

namespace encore::cli {

/// A batch that fits while one more row does not. Zero if not even one row fits.
int64_t largest_fitting_batch(Subject& subject, Policy policy, int64_t limit);

struct FittingBudget {
  int64_t bytes;
  nn::StudyResult result;
};

/// Within half a percent of the least budget above `too_small` that fits, and redoes at most
/// `most_redone` forward passes.
FittingBudget least_fitting_budget(Subject& subject, int64_t too_small, double most_redone);

/// From the peak of keeping everything, down to where two forward passes are redone.
std::vector<nn::StudyResult> sweep_budgets(Subject& subject);

}  // namespace encore::cli
