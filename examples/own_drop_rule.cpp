// Puts a published heuristic, in dtr_rule.h, in the place of a budget's own choice of what to drop.
// Then it compares the two with the planner, and with the least that any schedule could redo.

#include <iostream>

#include "dtr_rule.h"

using namespace encore;

int main() {
  const auto model = nn::make_model(*nn::builtin_config("t5-small"), {.device = meta()});
  const nn::ModelInput input = model->random_input(16, 256, 64);
  const auto loss = [&] { return (*model)(input).loss; };
  const int64_t bytes = parse_bytes("1GB");
  const auto show = [](const char* name, int64_t flops) {
    std::cout << name << " redoes " << flops / 1'000'000'000 << " GFLOP\n";
  };

  DtrRule dtr;
  const auto choose = [&](std::span<const ValueInfo> candidates) { return dtr.choose(candidates); };
  const nn::StudyOptions with_dtr{
      .policy = Policy::budget(bytes), .observer = &dtr, .drop = choose};
  show("DTR", nn::study(*model, loss, with_dtr).recomputed_flops);
  show("budget", nn::study(*model, loss, {.policy = Policy::budget(bytes)}).recomputed_flops);
  show("best", nn::study(*model, loss, {.policy = Policy::best(bytes)}).recomputed_flops);
  show("any schedule", least_recomputed_flops(nn::study_graph(*model, loss), bytes).value_or(-1));
}
