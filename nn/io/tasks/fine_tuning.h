#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <encore/nn/models/load.h>
#include <encore/nn/train/trainer.h>

namespace encore::io {
namespace detail {
class TuningTask;
}

/// A table has rows that cannot be used.
class BadRows : public Error {
 public:
  explicit BadRows(std::vector<std::string> problems);
  /// One for each row, naming its file and line.
  const std::vector<std::string>& problems() const { return *problems_; }

 private:
  std::shared_ptr<const std::vector<std::string>> problems_;
};

struct FineTuningOptions {
  /// Manifests or tables. The second may be empty.
  std::filesystem::path data{}, eval{};
  /// As for `read_table`.
  std::map<std::string, std::string> columns{};
  /// Texts are cut to this many tokens; by default, to the model's limit. Clips of more samples,
  /// or for a Conformer frames, are left out.
  std::optional<int64_t> max_length{};
  /// The head follows from the model's family. It is new with `load.new_head`, or if there is none.
  nn::LoadOptions load{};
};

struct FineTuningScore {
  double loss = 0;
  /// Fractions: for speech, and for classes.
  std::optional<double> word_error_rate{}, accuracy{};
};

/// A published model with checked rows to train it on: a CTC model on transcripts, DeBERTa on class
/// labels or numbers, or T5 on target texts.
///
///     io::FineTuning job(folder, {.data = "train.csv"});
///     nn::Trainer trainer(job.model(), {.epochs = 3, .save = job.saving_to("out")});
///     job.fit(trainer);
class FineTuning {
 public:
  /// Reads every row, and throws `BadRows` with all that are unusable.
  FineTuning(const std::filesystem::path& folder_or_nemo, const FineTuningOptions& options);
  ~FineTuning();

  nn::Model& model() const;
  /// Makes the run's folder one that transformers loads. It refuses the source model's own.
  nn::SaveOptions saving_to(const std::filesystem::path& folder) const;

  /// As `Trainer::fit`.
  bool fit(nn::Trainer& trainer) const;
  FineTuningScore evaluate(nn::Trainer& trainer) const;
  /// The line in the training table of a row that the trainer reports.
  int64_t line_of(int64_t row) const;

 private:
  std::filesystem::path source_;
  std::unique_ptr<detail::TuningTask> task_;
};

}  // namespace encore::io
