#include <encore/cli/model.h>
#include <encore/cli/output.h>
#include <encore/cli/rows.h>
#include <encore/cli/scores.h>
#include <encore/nn/io/load.h>
#include <encore/nn/io/tasks/evaluation.h>

namespace encore::cli {

Status evaluate(const CommonFlags& common, const EvaluateFlags& flags) {
  const SetUp set_up(common);
  const auto try_out = [&](const std::filesystem::path& folder, const nn::LoadOptions& options) {
    const nn::Head head = io::load_model(folder, options)->head();
    if (head == nn::Head::none || head == nn::Head::masked_lm)
      fail(flags.model,
           " has no trained head for a task to evaluate: fine-tune it with `encore train`");
  };
  const io::FineTuningScore score =
      io::evaluate_model(find_model(flags.model, common, try_out),
                         {.data = flags.table,
                          .columns = column_names(flags.columns),
                          .max_length = flags.max_length,
                          .load = {.device = set_up.device(), .overrides = common.overrides},
                          .batch = flags.batch,
                          .autocast = common.autocast,
                          .encoding = common.encoding});
  Json line{{"rows", score.rows}, {"loss", score.loss}};
  add_metrics(line, score);
  common.json
      ? print_json(line)
      : print_line(message(score.rows, score.rows == 1 ? " row: " : " rows: ", in_words(score)));
  return success;
}

}  // namespace encore::cli
