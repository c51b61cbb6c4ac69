#include <algorithm>
#include <cmath>

#include <encore/nn/train/internal/setbacks.h>

namespace encore::internal {
namespace {

std::string rows_in_words(const std::vector<int64_t>& rows) {
  constexpr size_t shown = 8;
  std::string text = rows.size() == 1 ? "row " : "rows ";
  for (size_t i = 0; i < std::min(rows.size(), shown); ++i)
    text += message(i > 0 ? ", " : "", rows[i]);
  return rows.size() > shown ? message(text, " and ", rows.size() - shown, " more") : text;
}

std::string recovery_in_words(const nn::StepReport& report) {
  if (report.recovered == nn::Recovery::recompute) return "it was redone under a byte budget";
  if (report.recovered == nn::Recovery::split) return "it was redone in pieces";
  return "it went without " + rows_in_words(report.skipped_rows) + ", for which there is no room";
}

}  // namespace

void warn_of_recovery(const nn::StepReport& report) {
  if (report.recovered == nn::Recovery::none) return;
  warn(message("step ", report.step, " ran out of memory: ", recovery_in_words(report)));
}

void warn_of_recovery(const nn::Evaluation& evaluation) {
  if (evaluation.skipped_rows.empty()) return;
  warn("evaluation ran out of memory, and went without " + rows_in_words(evaluation.skipped_rows));
}

void Streaks::add(const StepResult& result, const nn::StepReport& report, int64_t updates) {
  const bool all_in_vain = report.step == report.steps && updates == 0;
  for (size_t rank = 0; rank < lost_share_.size(); ++rank) {
    int64_t& streak = lost_share_[rank];
    streak = result.lost_share[rank] ? streak + 1 : 0;
    if (streak < most_ && !(all_in_vain && streak > 0)) continue;
    throw OutOfMemory(message(lost_share_.size() > 1 ? message("on replica ", rank, ", ") : "",
                              "not even one row fitted in the last ", streak,
                              streak == 1 ? " step (" : " steps (",
                              result.shortage.substr(0, result.shortage.find(';')),
                              "): use shorter rows, freeze some layers, or allow more memory"));
  }
  // A loss scaler has its own limit.
  if (result.totals.rows == 0 || (scales_loss_ && !std::isfinite(report.grad_norm))) return;
  no_update_ = report.updated ? 0 : no_update_ + 1;
  if (no_update_ < most_ && !all_in_vain) return;
  fail("no weight changed in the last ", no_update_, no_update_ == 1 ? " step: " : " steps: ",
       std::isfinite(report.grad_norm)
           ? "the loss depends on no trainable parameter"
           : "the gradients are not finite; check the data, or lower the learning rate");
}

}  // namespace encore::internal
