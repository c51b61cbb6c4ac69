#pragma once

#include <functional>

#include <encore/nn/io/tasks/internal/tuning/task.h>

namespace encore::io::detail {

using LossOfRows = std::function<nn::Loss(const std::vector<Example>&)>;

/// The task's loss and metrics on some of its rows. `evaluate` runs a loss function over a dataset,
/// as `Trainer::evaluate` does. `table` is for a warning of rows that do not fit in memory.
FineTuningScore score_rows(
    const TuningTask& task, const std::vector<Example>& rows, const std::filesystem::path& table,
    const std::function<nn::Evaluation(const nn::Dataset<Example>&, const LossOfRows&)>& evaluate);

/// The name of the metric by which a task's models are compared, and its value with the sign that
/// makes more better. NaN gives minus infinity.
std::pair<std::string, double> main_metric(const Metrics& metrics);

}  // namespace encore::io::detail
