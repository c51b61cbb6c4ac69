#pragma once

#include <any>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <encore/autograd/policy.h>
#include <encore/core/offload.h>
#include <encore/nn/module.h>
#include <encore/nn/train/communicator.h>
#include <encore/nn/train/data.h>
#include <encore/nn/train/loss_scaler.h>
#include <encore/nn/train/optimizer.h>
#include <encore/nn/train/schedule.h>

namespace encore::nn {

struct ModelOutput;

/// Named counts, such as right answers or word errors.
using Tallies = std::map<std::string, double>;

/// What a loss function returns for some rows. It may instead return a `Tensor`, which is taken for
/// a mean over the rows, or a `ModelOutput`.
struct Loss {
  Loss() = default;
  template <std::convertible_to<double> Number>
  Loss(Tensor loss, Number denominator)
      : value(std::move(loss)), count(static_cast<double>(denominator)) {}
  Loss(const ModelOutput& output);

  /// One element. An evaluation may leave it undefined.
  Tensor value;
  /// What `value` is a mean over, such as rows or labelled tokens. Zero if it is a sum.
  double count = 0;
  /// Added up over pieces and replicas. Count here, since the function may see a row twice.
  Tallies tallies;
};

/// What a step did about running out of memory, from the mildest to the worst.
enum class Recovery { none, recompute, split, skipped };
/// As the enumerator is spelt.
std::string_view recovery_name(Recovery recovery);

/// All but `peak_bytes` and `offload` is the same on every replica.
struct StepReport {
  /// From 1, and the run's last.
  int64_t step = 0, steps = 0;
  /// Over all the rows that ran. NaN if none did.
  double loss = 0;
  /// Before clipping.
  double grad_norm = 0;
  double learning_rate = 0;
  /// False if no row ran, or the gradients were not finite. The schedule then waits.
  bool updated = false;
  /// The worst of any replica.
  Recovery recovered = Recovery::none;
  /// The rows that did not fit even alone. The batch's others were trained on.
  std::vector<int64_t> skipped_rows;
  /// This replica's live tensor bytes at their highest.
  int64_t peak_bytes = 0;
  Tallies tallies;
  /// This replica's transfers in the step.
  OffloadStats offload{};
};

struct Evaluation {
  /// NaN if no row gave one.
  double loss = 0;
  Tallies tallies;
  /// The rows that did not fit even alone, and are left out.
  std::vector<int64_t> skipped_rows;
};

struct SaveOptions {
  /// Where the run is kept: `model.safetensors`, `optimizer.safetensors` and `encore_run.json`.
  /// Each save replaces it in one step. It must be absent or empty, or with `resume` hold a saved
  /// run. Without a folder, nothing is saved.
  std::filesystem::path folder{};
  /// Steps between saves. A run also saves when it ends or is stopped; zero, only then.
  int64_t every = 0;
  /// Go on from the run in the folder, if there is one.
  bool resume = false;
  /// Saved with the run. Resuming with another value under a name is an error that shows both.
  std::map<std::string, std::string> settings{};
  /// Adds files, such as a config and a tokenizer, to the folder being made. If it writes
  /// `model.safetensors`, which `load_weights` must be able to read, the trainer does not. Only the
  /// first replica calls it.
  std::function<void(const std::filesystem::path& staged)> write_files{};
  /// For a run that saves less than the whole model, such as a LoRA adapter. With it, `write_files`
  /// must save all that training changes, and resuming calls this to read that back.
  std::function<void(const std::filesystem::path& folder)> read_weights{};
  /// The name of one of `settings`. A run that was saved without that one may have read the same
  /// files differently, so for it a "digest of" its data that differs is only a warning.
  std::string digests_hold_since{};
};

struct TrainerOptions {
  /// The run's length, counting what came before a resume: one or the other. By default, one epoch.
  std::optional<int64_t> steps{}, epochs{};
  /// The rows of one step, over all replicas.
  int64_t batch = 8;
  /// The most rows that a replica runs at once; its gradients add up. Zero for its whole share.
  int64_t micro_batch = 0;
  /// For AdamW over `decay_groups(model)`, unless the trainer is given an optimizer.
  AdamWOptions adamw{};
  Schedule schedule = schedule::constant();
  /// The largest norm of the gradients. Zero for no clipping.
  double clip = 1;
  /// With f16, the loss is scaled.
  std::optional<DType> autocast{};
  LossScalerOptions loss_scaling{};
  Policy policy = Policy::none;
  /// For `Module::freeze`. What is already frozen stays so, and `on_step` may change that.
  std::vector<std::string> freeze{};
  /// Of the data order and of dropout. By default, that of `default_generator()`.
  std::optional<uint64_t> seed{};
  /// As in `BatchOrderOptions`.
  bool shuffle = true;
  int64_t bucket = 50;
  /// It is an error when a replica loses its whole share this many steps in a row, or the
  /// gradients are that often absent or, without loss scaling, not finite.
  int64_t most_skipped_steps = 20;
  /// Whether the first replica gives a warning for each recovery. `StepReport` tells of it anyway.
  bool warn_of_recovery = true;
  SaveOptions save{};
  /// For data parallel training, such as `&mpi::world()`.
  Communicator* replicas = nullptr;
  /// Gradients are summed over the replicas in buckets of about this size.
  int64_t reduction_bytes = 25 << 20;
  /// Called on every replica when the gradients are summed, unscaled and clipped.
  std::function<void(const StepReport&)> before_update{};
  /// Called on every replica after each step. It may call `evaluate`, `save` and `request_stop`.
  std::function<void(const StepReport&)> on_step{};

  /// A second place for what does not fit the device's memory limit, or the policy's budget. To
  /// load a model that is larger than the limit, begin an `Offloading` before that instead.
  std::optional<OffloadOptions> offload{};
  /// Each of N replicas keeps and updates one Nth of the optimizer's state. For AdamW and SGD.
  bool shard_optimizer = false;
  /// Takes the steps with a model on `meta()`, to predict each one's `peak_bytes`, recovery and
  /// bytes transferred. Losses are NaN, no gradient overflows, and nothing is evaluated or saved.
  bool dry_run = false;
};

}  // namespace encore::nn

namespace encore::internal {

/// A dataset and its loss function, with the type of a row erased.
struct AnyTask {
  int64_t size;
  Lengths lengths;
  std::function<std::any(int64_t index)> load;
  std::function<nn::Loss(const std::vector<const std::any*>& rows)> loss;
};

template <class Row, class LossFunction>
AnyTask erase_task(const nn::Dataset<Row>& data, LossFunction& loss) {
  const auto run = [&loss](const std::vector<const std::any*>& erased) -> nn::Loss {
    std::vector<Row> rows;
    rows.reserve(erased.size());
    for (const std::any* row : erased) rows.push_back(std::any_cast<const Row&>(*row));
    if constexpr (std::convertible_to<decltype(loss(rows)), Tensor>) {
      return {loss(rows), rows.size()};
    } else {
      return loss(rows);
    }
  };
  return {data.size, data.lengths, data.load, run};
}

}  // namespace encore::internal

namespace encore::nn {

/// Trains a model on one process or many, and survives running out of memory: a batch that does
/// not fit is redone under a byte budget, then in pieces, and only a row that fails alone is lost.
///
///     nn::Trainer trainer(model, {.epochs = 3, .batch = 16});
///     trainer.fit(nn::in_memory(rows), loss_of);
///
/// With several replicas, each makes the same calls, and an exception on one is thrown on all.
class Trainer {
 public:
  /// The model must be on one device. This checks the save folder, allocates the optimizer's state,
  /// reads the run to resume, and gives the first replica's weights to the others.
  explicit Trainer(Module& model, TrainerOptions options = {});
  /// The schedule multiplies the learning rate that `optimizer` has now. It and the model must
  /// outlive the trainer.
  Trainer(Module& model, Optimizer& optimizer, TrainerOptions options = {});
  ~Trainer();
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  /// Takes the steps that are left, and returns false if it was stopped before the last.
  /// `loss(const std::vector<Row>&)` gets a batch or a piece of one, in training mode, with the
  /// model's device as the default.
  template <class Row, class LossFunction>
  bool fit(const Dataset<Row>& data, LossFunction&& loss) {
    return fit(internal::erase_task(data, loss));
  }

  /// The same over every row once, in eval mode with grad mode off. It changes no later step.
  template <class Row, class LossFunction>
  Evaluation evaluate(const Dataset<Row>& data, LossFunction&& loss) {
    return evaluate(internal::erase_task(data, loss));
  }

  void save();
  /// Makes `fit` save and return after the step that it is in, on every replica. Any thread, and a
  /// signal handler, may call it.
  void request_stop() noexcept;
  /// The steps taken, those before a resume included.
  int64_t step() const;
  /// One unless autocast is f16.
  double loss_scale() const;

 private:
  bool fit(const internal::AnyTask& task);
  Evaluation evaluate(const internal::AnyTask& task);

  class Run;
  std::unique_ptr<Run> run_;
};

/// For a scope, makes Ctrl-C and SIGTERM call `request_stop`. A second Ctrl-C ends the process.
class StopOnInterrupt {
 public:
  [[nodiscard]] explicit StopOnInterrupt(Trainer& trainer);
  ~StopOnInterrupt();
  StopOnInterrupt(const StopOnInterrupt&) = delete;
  StopOnInterrupt& operator=(const StopOnInterrupt&) = delete;

 private:
  struct Previous;
  std::unique_ptr<Previous> previous_;
};

/// Whether a `Trainer` has saved a run there, which `resume` would go on from.
bool holds_saved_run(const std::filesystem::path& folder);

}  // namespace encore::nn
