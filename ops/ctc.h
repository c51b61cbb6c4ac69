#pragma once

#include <cstdint>
#include <vector>

#include <encore/core/tensor.h>
#include <encore/ops/loss.h>

namespace encore {

/// The labels of each row of a batch, on the host, with no padding.
using Targets = std::vector<std::vector<int64_t>>;

struct CtcOptions {
  /// Frames in each row.
  Lengths lengths{};
  int64_t blank = 0;
  /// `mean` divides each row's loss by its count of labels, at least 1, and then averages.
  Reduction reduction = Reduction::mean;
  /// Whether to warn of rows whose labels cannot fit their frames.
  bool warn_infeasible = true;
};

/// The connectionist temporal classification loss of `logits` [batch, time, classes], which may as
/// well be log-probabilities. A row whose labels cannot fit its frames has a loss and a gradient of
/// zero, and spoils no other.
Tensor ctc_loss(const Tensor& logits, const Targets& targets, const CtcOptions& options = {});

/// The rows that have fewer frames than labels, counting a blank between each repeated pair.
std::vector<int64_t> ctc_infeasible_rows(const Targets& targets, const Lengths& lengths);

}  // namespace encore
