#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <encore/nn/io/audio/internal/speech_files.h>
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
  std::string clip{};
  std::vector<float> samples{};
  /// The transcript, label or target as written, and what the loss takes of it.
  std::string wanted{};
  std::vector<int64_t> target{};
  float number = 0;
};

/// One kind of `FineTuning`.
class TuningTask {
 public:
  virtual ~TuningTask() = default;

  virtual Example loaded(const Example& row) const { return row; }
  /// With `scores`, it also tallies `words` and `word errors`, or `answers` and `right answers`.
  virtual nn::Loss loss(const std::vector<Example>& some, bool scores) const = 0;

  std::unique_ptr<nn::Model> model;
  /// The processor and the tokenizer.
  Files files;
  std::vector<Example> rows, eval_rows;
};

std::unique_ptr<TuningTask> transcription_task(const std::filesystem::path& source,
                                               const FineTuningOptions& options);
std::unique_ptr<TuningTask> labelling_task(const std::filesystem::path& source,
                                           const FineTuningOptions& options);
std::unique_ptr<TuningTask> rewriting_task(const std::filesystem::path& source,
                                           const FineTuningOptions& options);

/// Gathers what is wrong with rows, so that all of it is reported at once.
class Problems {
 public:
  void add(const std::filesystem::path& table, int64_t line, std::string_view problem);
  void throw_if_any();

 private:
  std::vector<std::string> problems_;
};

/// Those of the named files that the folder has.
Files read_files(const std::filesystem::path& folder, const std::vector<std::string>& names);
void write_files(const Files& files, const std::filesystem::path& folder);

/// Whether a model folder's weights have a tensor of that name.
bool has_tensor(const std::filesystem::path& folder, const std::string& name);

}  // namespace encore::io::detail
