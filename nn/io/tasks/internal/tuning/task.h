#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/io/tables/internal/table_text.h>
#include <encore/nn/io/tasks/fine_tuning.h>
#include <encore/nn/io/text/tokenizer.h>

namespace encore::io::detail {

/// A row of any task, in host memory.
struct Example {
  int64_t line = 0;
  /// In tokens or samples.
  int64_t length = 0;
  /// The input: tokens, or a clip, whose samples are there only once it is loaded.
  Encoding tokens{};
  AudioClip clip{};
  std::vector<float> samples{};
  /// The transcript, label or target as written, and what the loss takes of it.
  std::string wanted{};
  std::vector<int64_t> target{};
  float number = 0;
  /// Its place among its table's examples, once it is loaded.
  int64_t index = 0;
};

/// For each row, what the model made of it, in whatever numbers the task's metrics need.
using Outcomes = std::vector<std::vector<double>>;

/// One kind of `FineTuning`.
class TuningTask {
 public:
  virtual ~TuningTask() = default;

  virtual Example loaded(const Example& row) const { return row; }
  /// Unless `outcomes` is null, it also adds one there for each row.
  virtual nn::Loss loss(const std::vector<Example>& some, Outcomes* outcomes) const = 0;
  /// The rows are in their table's order.
  virtual Metrics metrics(const std::vector<Example>& some, const Outcomes& outcomes) const = 0;
  /// What of `files` goes into an adapter's folder, which has no `config.json`.
  virtual Files files_for_adapter() const { return files; }

  nn::Dataset<Example> dataset_of(const std::vector<Example>& some) const;

  std::unique_ptr<nn::Model> model;
  /// The processor and the tokenizer.
  Files files;
  std::vector<Example> rows, eval_rows;
};

/// What a task is made from.
struct TuningRequest {
  TuningRequest(const std::filesystem::path& model, FineTuningOptions given, bool trains);

  /// The load options for a head. It is new if that was asked for, or if the model has none and is
  /// to be trained.
  nn::LoadOptions load_with(nn::Head head) const;

  ModelFiles source;
  FineTuningOptions options;
  /// With the overrides.
  nn::Config config;
  TableText data, eval;
  /// False if `data` is only evaluated on.
  bool is_for_training;
};

/// By the model's family and head, and the table's columns.
std::unique_ptr<TuningTask> task_for(const TuningRequest& request);

std::unique_ptr<TuningTask> transcription_task(const TuningRequest& request);
std::unique_ptr<TuningTask> clip_labelling_task(const TuningRequest& request);
std::unique_ptr<TuningTask> labelling_task(const TuningRequest& request);
std::unique_ptr<TuningTask> tagging_task(const TuningRequest& request);
std::unique_ptr<TuningTask> rewriting_task(const TuningRequest& request);

/// Gathers what is wrong with rows, so that all of it is reported at once.
class Problems {
 public:
  void add(const std::filesystem::path& table, int64_t line, std::string_view problem);
  void throw_if_any();

 private:
  std::vector<std::string> problems_;
};

}  // namespace encore::io::detail
