#pragma once

#include <memory>
#include <vector>

#include <encore/cli/commands.h>
#include <encore/nn/models/load.h>
#include <encore/nn/study_search.h>

namespace encore::cli {

/// The lengths in one step's batch. There are no target lengths if the head takes no targets.
struct RowLengths {
  Lengths inputs, targets;
};

/// The model and the random batch that `study` measures.
class Subject {
 public:
  Subject(const CommonFlags& common, const StudyFlags& flags, const SetUp& set_up);

  /// Itself in a dry run, and otherwise the same model and batch on `meta()`.
  Subject& dry();
  void set_batch(int64_t batch);
  int64_t batch() const { return batch_; }

  nn::StudyResult measure(Policy policy, Observer* observer = nullptr);
  /// Measures `dry()` at the present batch.
  nn::DryRun dry_run();
  /// Of the step that `measure` would run under a budget. It comes from a dry run.
  TapeGraph graph();
  Tensor forward() const;
  /// With `--min-length`, those of each step of the last `measure`, the untimed one first.
  const std::vector<RowLengths>& row_lengths() const { return row_lengths_; }

  nn::Model& model() const { return *model_; }
  const nn::LoadReport& report() const { return report_; }

 private:
  Subject(const Subject& real, std::unique_ptr<nn::Model> model);
  nn::StudyOptions begin_study();
  bool is_training() const { return flags_.mode == "train"; }
  /// Replaces the input with that of a step. It depends only on the flags and these two numbers.
  void draw(int64_t batch, int step);
  nn::ModelInput ragged_input(int64_t batch, int step) const;
  void start_ragged_step(int step);

  const CommonFlags& common_;
  const StudyFlags& flags_;
  nn::LoadReport report_;
  std::unique_ptr<nn::Model> model_;
  int64_t batch_ = 0;
  nn::ModelInput input_;
  std::vector<RowLengths> row_lengths_;
  std::unique_ptr<Subject> dry_;
};

}  // namespace encore::cli
