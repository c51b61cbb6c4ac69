#pragma once

#include <string>

#include <encore/cli/json.h>
#include <encore/nn/io/tasks/fine_tuning.h>

// An evaluation's figures, as `train` and `evaluate` both print them.

namespace encore::cli {

void add_metrics(Json& line, const io::FineTuningScore& score);
/// The loss and the metrics, with commas between them.
std::string in_words(const io::FineTuningScore& score);

}  // namespace encore::cli
