#include <algorithm>
#include <utility>

#include <encore/nn/internal/digest.h>
#include <encore/nn/io/nemo/internal/nemo_file.h>
#include <encore/nn/io/tasks/fine_tuning.h>
#include <encore/nn/io/tasks/internal/tuning/task.h>

namespace encore::io {
namespace {

namespace fs = std::filesystem;
using detail::Example;

std::unique_ptr<detail::TuningTask> task_for(const fs::path& source,
                                             const FineTuningOptions& options) {
  if (detail::is_nemo(source)) return detail::transcription_task(source, options);
  const std::string type = nn::Config::read(source / "config.json").text("model_type", "");
  if (type == "t5") return detail::rewriting_task(source, options);
  if (type.starts_with("deberta")) return detail::labelling_task(source, options);
  return detail::transcription_task(source, options);
}

nn::Dataset<Example> dataset_of(const detail::TuningTask& task, const std::vector<Example>& rows) {
  nn::Dataset<Example> data{std::ssize(rows),
                            [&task, &rows](int64_t index) { return task.loaded(rows[index]); }};
  for (const Example& row : rows) data.lengths.push_back(row.length);
  return data;
}

/// Of what the rows ask of the model, so that a resumed run notices other data.
std::string digest_of(const std::vector<Example>& rows) {
  internal::Digest digest;
  for (const Example& row : rows) {
    for (const int64_t id : row.tokens.ids) digest.add(id);
    for (const int64_t id : row.target) digest.add(id);
    digest.add(row.wanted);
  }
  return digest.text();
}

}  // namespace

BadRows::BadRows(std::vector<std::string> problems)
    : Error(problems.size() == 1
                ? problems[0]
                : message(problems.size(), " rows cannot be used. The first is ", problems.at(0))),
      problems_(std::make_shared<const std::vector<std::string>>(std::move(problems))) {}

FineTuning::FineTuning(const fs::path& folder_or_nemo, const FineTuningOptions& options)
    : source_(folder_or_nemo), task_(task_for(folder_or_nemo, options)) {}
FineTuning::~FineTuning() = default;

nn::Model& FineTuning::model() const { return *task_->model; }

nn::SaveOptions FineTuning::saving_to(const fs::path& folder) const {
  if (std::error_code ignored; fs::equivalent(folder, source_, ignored)) {
    fail(folder.string(), " is the source model, which is never overwritten: save to another ",
         "folder, and to resume a run, name the model that it began with");
  }
  const detail::TuningTask& task = *task_;
  const auto write = [&task](const fs::path& staged) {
    nn::save_model(*task.model, staged);
    detail::write_files(task.files, staged);
  };
  return {.folder = folder,
          .settings = {{"digest of the data", digest_of(task.rows)}},
          .write_files = write};
}

bool FineTuning::fit(nn::Trainer& trainer) const {
  return trainer.fit(dataset_of(*task_, task_->rows),
                     [&](const std::vector<Example>& rows) { return task_->loss(rows, false); });
}

FineTuningScore FineTuning::evaluate(nn::Trainer& trainer) const {
  if (task_->eval_rows.empty()) fail("FineTuning: there is no table to evaluate on");
  nn::Evaluation result =
      trainer.evaluate(dataset_of(*task_, task_->eval_rows),
                       [&](const std::vector<Example>& rows) { return task_->loss(rows, true); });
  nn::Tallies& tallies = result.tallies;
  FineTuningScore score{result.loss};
  if (tallies.contains("words"))
    score.word_error_rate = tallies["word errors"] / std::max(tallies["words"], 1.0);
  if (tallies.contains("answers")) score.accuracy = tallies["right answers"] / tallies["answers"];
  return score;
}

int64_t FineTuning::line_of(int64_t row) const { return task_->rows.at(row).line; }

}  // namespace encore::io
