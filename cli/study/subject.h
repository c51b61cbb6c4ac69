#pragma once

#include <memory>
#include <optional>

#include <encore/cli/commands.h>
#include <encore/nn/models/load.h>
#include <encore/nn/study.h>

namespace encore::cli {

/// The model and the random batch that `study` measures.
class Subject {
 public:
  Subject(const CommonFlags& common, const StudyFlags& flags, Device device);

  /// Itself in a dry run, and otherwise the same model and batch on `meta()`.
  Subject& dry();
  void set_batch(int64_t batch);
  int64_t batch() const { return batch_; }

  nn::StudyResult measure(Policy policy, Observer* observer = nullptr) const;
  /// None if it runs out of memory.
  std::optional<nn::StudyResult> try_measure(Policy policy) const;
  Tensor forward() const;

  nn::Model& model() const { return *model_; }
  const nn::LoadReport& report() const { return report_; }

 private:
  Subject(const Subject& real, std::unique_ptr<nn::Model> model);
  bool is_training() const { return flags_.mode == "train"; }

  const CommonFlags& common_;
  const StudyFlags& flags_;
  nn::LoadReport report_;
  std::unique_ptr<nn::Model> model_;
  int64_t batch_ = 0;
  nn::ModelInput input_;
  std::unique_ptr<Subject> dry_;
};

}  // namespace encore::cli
