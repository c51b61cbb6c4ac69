#pragma once

#include <any>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <encore/nn/train/internal/buckets.h>
#include <encore/nn/train/internal/ladder.h>
#include <encore/nn/train/internal/loader.h>
#include <encore/nn/train/internal/norm_meter.h>
#include <encore/nn/train/internal/stand_in.h>
#include <encore/nn/train/internal/totals.h>

namespace encore::internal {

/// What all the replicas agree that a batch gave.
struct StepResult {
  Totals totals;
  nn::Recovery recovered = nn::Recovery::none;
  /// The parameters' gradients must be multiplied by this to be the loss's.
  double factor = 1;
  /// Of the loss's gradients.
  double norm = 0;
  /// By rank: whether it had rows, and none of them ran.
  std::vector<bool> lost_share;
  /// What the allocator said, if a row was skipped.
  std::string shortage;
};

/// Finds the gradients of one batch: in pieces, over the replicas, and in spite of running out of
/// memory. Outside the loss function and backward, it allocates no tensor that it cannot do
/// without.
class Stepper {
 public:
  /// `parameters` are those to train, and `buffers` what a forward pass may change. `sums` is null
  /// for a single process. `dense_gradients` makes plain tensors of them all while memory can still
  /// be made by recovery.
  Stepper(const nn::TrainerOptions& options, nn::Communicator& replicas, DeviceSums* sums,
          Tensors parameters, const Tensors& buffers, bool dense_gradients);

  struct Step {
    const AnyTask& task;
    Loader& loader;
    StandIn& stand_in;
    int64_t number;
    uint64_t seed;
    double loss_scale;
    Policy policy;
  };
  /// Leaves a gradient with each parameter that any replica used.
  StepResult run(const Step& step);
  const Tensors& parameters() const { return parameters_; }

 private:
  /// One replica's work on a step. It outlasts a round of sums that has to be repeated.
  struct Work {
    const Step& step;
    Ladder ladder;
    Share share{};
    std::vector<int64_t> skipped_rows{};
    std::string shortage{};
    /// Of the latest try, whose gradients are those of the summed loss over `denominator`.
    Totals totals{};
    double denominator = 0;
    /// The counts of the losses that the meter holds, whose values `totals` lacks.
    std::vector<double> held_counts{};
    /// Where in the share its latest piece began.
    size_t position = 0;

    /// What brings the gradients to the scale that the replicas share.
    double sending_factor() const;
  };
  struct Snapshot {
    Tensor buffer, copy;
    uint64_t version;
  };

  void begin(Work& work);
  /// False if memory ran out after a bucket had gone, so that the round's sums are of no use.
  bool run_share(Work& work, bool overlap);
  void try_share(Work& work, bool overlap);
  void run_piece(Work& work, std::span<const LoadedRow> rows, bool send_early);
  void run_stand_in(Work& work);
  void start_afresh();
  void forget_totals(Work& work);
  std::string report(const Work& work) const;
  StepResult conclude(const Work& work, const std::vector<std::string>& reports) const;

  const nn::TrainerOptions& options_;
  nn::Communicator& replicas_;
  Tensors parameters_;
  Device device_;
  NormMeter meter_;
  std::unique_ptr<Buckets> buckets_;
  std::vector<Snapshot> snapshots_;
  bool dense_gradients_, last_step_fitted_ = true;
};

}  // namespace encore::internal
