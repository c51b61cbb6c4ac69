#include <cmath>

#include <encore/nn/internal/json.h>
#include <encore/nn/io/tables/internal/list_cells.h>
#include <encore/nn/io/tasks/evaluation.h>
#include <encore/nn/io/tasks/internal/tuning/scoring.h>
#include <encore/nn/io/tasks/predictor.h>
#include <encore/nn/models/internal/families.h>
#include <encore/nn/train/internal/evaluation.h>
#include <encore/ops/autocast.h>

namespace encore::io {
namespace {

using detail::Example;

/// One answer, a list of them, or SQuAD's object with that list under `text`.
std::vector<std::string> answers_in(const std::string& cell) {
  if (cell.starts_with('{') && internal::Json::accept(cell)) {
    const internal::Json text =
        internal::parse_json(cell, "the answers").value("text", internal::Json());
    if (text.is_null()) fail("the answers have no key named text; add it");
    return answers_in(text.is_string() ? text.get<std::string>() : text.dump());
  }
  std::vector<std::string> answers = detail::list_in(cell).value_or(std::vector{cell});
  if (answers.empty()) answers.emplace_back();  // a question that has no answer
  return answers;
}

FineTuningScore evaluate_answers(const detail::TuningRequest& request,
                                 const EvaluateOptions& options) {
  std::vector<Column> columns = detail::question_columns();
  columns.push_back(
      {.names = {"answers", "answer", "target", "label"}, .required = true, .may_be_list = true});
  const std::vector<TableRow> rows = request.data.rows(columns, options.columns);
  const Predictor predictor(request.source.path(), options.load,
                            {.max_length = options.max_length, .batch = options.batch});
  detail::Problems problems;
  std::vector<std::vector<std::string>> wanted;
  std::vector<Predictor::Input> inputs;
  for (const TableRow& row : rows) {
    try {
      wanted.push_back(answers_in(row.cells[2].value_or("")));
      inputs.push_back(predictor.prepare(row.cells[0].value_or(""), row.cells[1]));
    } catch (const Error& error) {
      problems.add(options.data, row.line, error.what());
    }
  }
  problems.throw_if_any();
  const Autocast precision(options.autocast);
  std::vector<std::string> predicted;
  for (const Prediction& prediction : predictor(inputs)) predicted.push_back(prediction.answer);
  return {.loss = NAN, .metrics = answer_metrics(wanted, predicted), .rows = std::ssize(rows)};
}

}  // namespace

FineTuningScore evaluate_model(const std::filesystem::path& folder_or_nemo,
                               const EvaluateOptions& options) {
  if (options.batch < 1) fail("evaluate_model: batch must be at least 1, got ", options.batch);
  if (options.load.new_head)
    fail("evaluate_model: a new head has learnt nothing: leave out new_head");
  const detail::TuningRequest request(folder_or_nemo,
                                      {.data = options.data,
                                       .columns = options.columns,
                                       .max_length = options.max_length,
                                       .load = options.load,
                                       .encoding = options.encoding},
                                      /*trains=*/false);
  if (internal::named_head(request.config) == nn::Head::question_answering)
    return evaluate_answers(request, options);
  const std::unique_ptr<detail::TuningTask> task = detail::task_for(request);
  const auto run = [&](const nn::Dataset<Example>& data, const detail::LossOfRows& loss) {
    std::mutex loading;
    return internal::evaluate_rows(internal::erase_task(data, loss),
                                   {.batch = options.batch, .autocast = options.autocast},
                                   nn::single_process(), task->model->device(), 0, loading);
  };
  FineTuningScore score = detail::score_rows(*task, task->rows, options.data, run);
  if (score.rows == 0)
    throw OutOfMemory("out of memory: no row fits even alone; allow more memory");
  return score;
}

}  // namespace encore::io
