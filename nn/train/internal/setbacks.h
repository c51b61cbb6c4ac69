#pragma once

#include <cstdint>
#include <vector>

#include <encore/nn/train/internal/stepper.h>

// What a run says when its steps go badly, and when it gives up.

namespace encore::internal {

void warn_of_recovery(const nn::StepReport& report);
void warn_of_recovery(const nn::Evaluation& evaluation);

/// Counts the steps in a row that came to nothing.
class Streaks {
 public:
  Streaks(int replicas, int64_t most, bool scales_loss)
      : lost_share_(replicas), most_(most), scales_loss_(scales_loss) {}

  /// Throws when a streak reaches the most, or if the run ends with no `updates` at all.
  void add(const StepResult& result, const nn::StepReport& report, int64_t updates);

 private:
  /// By rank.
  std::vector<int64_t> lost_share_;
  int64_t no_update_ = 0;
  int64_t most_;
  bool scales_loss_;
};

}  // namespace encore::internal
