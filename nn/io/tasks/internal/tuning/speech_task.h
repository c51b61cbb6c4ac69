#pragma once

#include <functional>
#include <optional>

#include <encore/nn/io/audio/internal/speech_files.h>
#include <encore/nn/io/audio/speech_processor.h>
#include <encore/nn/io/tasks/internal/tuning/task.h>

namespace encore::io::detail {

/// The files as they will be saved, so that training reads them just as a later user will.
class TrialFolder {
 public:
  explicit TrialFolder(const Files& files);
  ~TrialFolder();
  TrialFolder(const TrialFolder&) = delete;
  TrialFolder& operator=(const TrialFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// What the tasks on a manifest of clips share.
class SpeechTask : public TuningTask {
 public:
  Example loaded(const Example& row) const final;

 protected:
  /// `wanted` is the column that the model should learn to give. A manifest without it "has no"
  /// `lack`.
  SpeechTask(const TuningRequest& request, const Column& wanted, std::string_view lack);

  /// The source's, or else the usual ones for its family.
  static Files processor_files(const TuningRequest& request);
  /// Once `model` and `files` are set: decodes every clip, lets `encode` fill in the targets of the
  /// usable ones, and reports every bad row. `after_table` is called for each manifest.
  void check_rows(const TuningRequest& request, const std::function<void(Example&)>& encode,
                  const std::function<void(const TableText&)>& after_table = {});
  nn::ModelInput batch_of(const std::vector<Example>& some) const;

  /// The rows of the request's `data`, as written.
  std::vector<SpeechRow> listed;
  std::optional<SpeechProcessor> processor;

 private:
  int64_t count_samples(const AudioClip& clip) const;
  std::vector<Example> checked(const std::vector<SpeechRow>& some, const TableText& manifest,
                               const TuningRequest& request,
                               const std::function<void(Example&)>& encode);

  std::string wanted_name_;
  std::vector<SpeechRow> held_out_;
  Problems problems_;
};

}  // namespace encore::io::detail
