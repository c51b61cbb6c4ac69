#include <cmath>

#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/tasks/internal/tuning/scoring.h>

namespace encore::io::detail {

FineTuningScore score_rows(
    const TuningTask& task, const std::vector<Example>& rows, const std::filesystem::path& table,
    const std::function<nn::Evaluation(const nn::Dataset<Example>&, const LossOfRows&)>& evaluate) {
  // Tallies are added up over pieces and replicas, so with a name for each number they gather the
  // outcomes, which ranks and entities need whole.
  const nn::Evaluation result =
      evaluate(task.dataset_of(rows), [&](const std::vector<Example>& some) {
        Outcomes outcomes;
        nn::Loss loss = task.loss(some, &outcomes);
        for (size_t i = 0; i < some.size(); ++i) {
          loss.tallies[message(some[i].index)] = static_cast<double>(outcomes[i].size());
          for (size_t at = 0; at < outcomes[i].size(); ++at)
            loss.tallies[message(some[i].index, "/", at)] = outcomes[i][at];
        }
        return loss;
      });

  std::vector<Example> scored;
  Outcomes outcomes;
  FineTuningScore score{result.loss};
  for (size_t index = 0; index < rows.size(); ++index) {
    const auto size = result.tallies.find(message(index));
    if (size == result.tallies.end()) continue;
    score.rows += scored.empty() || scored.back().line != rows[index].line ? 1 : 0;
    scored.push_back(rows[index]);
    std::vector<double>& outcome = outcomes.emplace_back(static_cast<size_t>(size->second));
    for (size_t at = 0; at < outcome.size(); ++at)
      outcome[at] = result.tallies.at(message(index, "/", at));
  }
  std::vector<int64_t> skipped;
  for (const int64_t index : result.skipped_rows) skipped.push_back(rows[index].line);
  warn_of_lines(table, skipped, "the row does not fit in memory even alone, and is not evaluated");
  if (!scored.empty()) score.metrics = task.metrics(scored, outcomes);
  if (score.metrics.contains("wer")) score.word_error_rate = score.metrics["wer"];
  if (score.metrics.contains("accuracy")) score.accuracy = score.metrics["accuracy"];
  return score;
}

std::pair<std::string, double> main_metric(const Metrics& metrics) {
  for (const std::string name :
       {"wer", "entity_f1", "micro_f1", "accuracy", "pearson", "exact_match"}) {
    const auto found = metrics.find(name);
    if (found == metrics.end()) continue;
    if (std::isnan(found->second)) return {name, -HUGE_VAL};
    return {name, name == "wer" ? -found->second : found->second};
  }
  return {"", -HUGE_VAL};
}

}  // namespace encore::io::detail
