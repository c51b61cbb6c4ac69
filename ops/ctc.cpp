#include <algorithm>
#include <utility>

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/ctc.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/reduce.h>

namespace encore {

using namespace internal;

namespace {

/// Outputs: each row's loss, and the log-probabilities. The table of forward variables is far
/// larger than those, so backward makes it again.
class Ctc final : public Op {
 public:
  Ctc(const Targets& targets, Lengths lengths, int64_t blank)
      : lengths_(std::move(lengths)), blank_(blank) {
    for (const std::vector<int64_t>& target : targets) {
      labels_.insert(labels_.end(), target.begin(), target.end());
      offsets_.push_back(std::ssize(labels_));
      states_ = std::max(states_, 2 * std::ssize(target) + 1);
    }
  }

  std::string_view name() const override { return "ctc_loss"; }

  Tensors forward(const Tensors& inputs) const override {
    const Tensor logits = dense(inputs[0]);
    const Tensor log_probs = empty(logits.shape(), compute_type(logits.dtype()), logits.device());
    const Tensor loss = filled({logits.size(0)}, 0, log_probs.dtype(), logits.device());
    if (logits.numel() == 0) return {loss, log_probs};
    backend_of(logits).softmax({true, rows_of(logits), rows_of(log_probs)});
    const Tensor workspace = empty({logits.size(0), 2, states_}, DType::i64, logits.device());
    CtcArgs args = arguments(log_probs, workspace);
    args.loss = view_of(loss);
    backend_of(logits).ctc(args);
    return {loss, log_probs};
  }

  size_t first_private_output() const override { return 1; }
  Reads reads(const Needs&) const override { return Reads().output(1); }

  Tensors backward(const BackwardArgs& saved) const override {
    const Tensor dloss = dense(saved.grad());
    const Tensor dlogits = empty(saved.shape(0), saved.dtype(0), dloss.device());
    if (dlogits.numel() == 0) return {dlogits};
    const Tensor workspace =
        empty({dlogits.size(0), dlogits.size(1) + 2, states_}, DType::i64, dloss.device());
    CtcArgs args = arguments(saved.output(1), workspace);
    args.dloss = view_of(dloss, dloss.shape());
    args.dlogits = view_of(dlogits);
    backend_of(dloss).ctc_grad(args);
    return {dlogits};
  }

 private:
  CtcArgs arguments(const Tensor& log_probs, const Tensor& workspace) const {
    return {.log_probs = view_of(log_probs),
            .workspace = view_of(workspace),
            .lengths = lengths_,
            .labels = labels_,
            .label_offsets = offsets_,
            .blank = blank_};
  }

  Lengths lengths_;
  std::vector<int64_t> labels_, offsets_{0};
  int64_t blank_, states_ = 1;
};

void check_labels(const Targets& targets, int64_t classes, int64_t blank) {
  if (blank < 0 || blank >= classes) {
    fail("ctc_loss: the blank ", blank, " is not one of ", classes, " classes");
  }
  for (size_t row = 0; row < targets.size(); ++row) {
    for (const int64_t label : targets[row]) {
      if (label >= 0 && label < classes && label != blank) continue;
      fail("ctc_loss: row ", row, " has the label ", label, ": labels must be from 0 to ",
           classes - 1, ", and not the blank, ", blank);
    }
  }
}

}  // namespace

std::vector<int64_t> ctc_infeasible_rows(const Targets& targets, const Lengths& lengths) {
  if (targets.size() != lengths.size()) {
    fail("ctc_loss: got ", targets.size(), " targets for ", lengths.size(), " rows");
  }
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < std::ssize(targets); ++row) {
    const std::vector<int64_t>& target = targets[row];
    int64_t needed = std::ssize(target);
    for (size_t i = 1; i < target.size(); ++i) needed += target[i] == target[i - 1] ? 1 : 0;
    if (needed > lengths[row]) rows.push_back(row);
  }
  return rows;
}

Tensor ctc_loss(const Tensor& logits, const Targets& targets, const CtcOptions& options) {
  check_floating("ctc_loss", logits);
  check_rank("ctc_loss", logits, 3, "logits of [batch, time, classes]");
  check_labels(targets, logits.size(2), options.blank);
  Lengths lengths = checked_lengths("ctc_loss", options.lengths, logits.size(0), logits.size(1));
  const std::vector<int64_t> infeasible = ctc_infeasible_rows(targets, lengths);
  if (!infeasible.empty() && options.warn_infeasible) {
    const int64_t row = infeasible[0];
    warn(message("ctc_loss: ", infeasible.size(), " of ", targets.size(),
                 " rows have too few frames for their labels, and add nothing; row ", row, " has ",
                 lengths[row], " frames for ", targets[row].size(), " labels"));
  }
  for (const int64_t row : infeasible) lengths[row] = 0;

  Tensor losses = apply_op(Ctc(targets, lengths, options.blank), {logits})[0];
  if (options.reduction == Reduction::none) return losses;
  if (options.reduction == Reduction::sum) return sum(losses);
  if (options.reduction == Reduction::batchmean) return mean(losses);
  std::vector<int64_t> counts;
  for (const std::vector<int64_t>& target : targets)
    counts.push_back(std::max<int64_t>(std::ssize(target), 1));
  return mean(losses / tensor(counts, logits.device()));
}

}  // namespace encore
