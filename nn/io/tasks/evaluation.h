#pragma once

#include <encore/nn/io/tasks/fine_tuning.h>

namespace encore::io {

struct EvaluateOptions {
  /// A table or manifest with the columns that training would need.
  std::filesystem::path data{};
  /// These three are as for `FineTuning`. The head is never new.
  std::map<std::string, std::string> columns{};
  std::optional<int64_t> max_length{};
  nn::LoadOptions load{};
  /// The most rows to run at once. A batch that does not fit in memory is halved.
  int64_t batch = 8;
  std::optional<DType> autocast{};
  /// As for `read_table`.
  std::string encoding{};
};

/// What training's evaluation gives for a trained model, without a trainer. It also scores a model
/// that answers questions, whose loss is NaN. It throws `BadRows` with all that are unusable.
FineTuningScore evaluate_model(const std::filesystem::path& folder_or_nemo,
                               const EvaluateOptions& options);

}  // namespace encore::io
