#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <encore/nn/io/tasks/metrics.h>
#include <encore/nn/lora.h>
#include <encore/nn/models/adapter.h>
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
  /// The head follows from the model and the table's columns. It is new with `load.new_head`, or if
  /// there is none.
  nn::LoadOptions load{};
  /// Train LoRA's updates and the head, as `nn::lora_for` picks them, and save an adapter. A source
  /// that is an adapter is trained further, with or without this.
  std::optional<nn::LoraOptions> lora{};
  /// How the adapter names its base, such as a hub name. By default, by the source's absolute path.
  std::string base_name{};
  /// Of both tables, as for `read_table`.
  std::string encoding{};
};

struct FineTuningScore {
  double loss = 0;
  /// Fractions: for speech, and for classes.
  std::optional<double> word_error_rate{}, accuracy{};
  /// All of the task's figures, those two among them.
  Metrics metrics{};
  /// How many rows of the table were scored.
  int64_t rows = 0;
};

/// A published model with checked rows to train it on: a speech model on transcripts or classes, a
/// text encoder on classes, sets of them, numbers or tags, or T5 on target texts.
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
  /// Makes the run's folder one that transformers loads, or with LoRA PEFT. It refuses the source
  /// model's own. With `keeps_best`, a resumed run must have the same evaluation data too.
  nn::SaveOptions saving_to(const std::filesystem::path& folder, bool keeps_best = false) const;

  /// As `Trainer::fit`.
  bool fit(nn::Trainer& trainer) const;
  FineTuningScore evaluate(nn::Trainer& trainer) const;
  /// Saves the model to `best/` in a saved run's folder, unless what is there scored as well: by
  /// the task's main metric, and then by the loss. Returns whether it did. Only the first replica
  /// calls it.
  bool keep_if_best(const FineTuningScore& score, int64_t step,
                    const std::filesystem::path& run) const;
  /// The line in the training table of a row that the trainer reports.
  int64_t line_of(int64_t row) const;

 private:
  void write_model(const std::filesystem::path& folder) const;

  /// The model, and its base if it is an adapter.
  std::vector<std::filesystem::path> sources_;
  std::filesystem::path eval_table_;
  std::unique_ptr<detail::TuningTask> task_;
  std::optional<nn::AdapterOptions> adapter_;
  bool was_read_differently_ = false;
};

}  // namespace encore::io
