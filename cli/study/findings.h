#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <encore/nn/recorder.h>
#include <encore/nn/study_search.h>

namespace encore::cli {

/// What `study` found under one policy.
struct Finding {
  std::string policy;
  int64_t batch = 0;
  /// Empty if it fitted.
  std::string error{};
  nn::StudyResult result{};
  std::unique_ptr<nn::Recorder> recording{};
  /// With `--bound`, for a budget.
  std::optional<int64_t> least_flops{};
};

/// A dry run under a budget, and the least that any schedule could redo in that memory.
struct SweptBudget : nn::FittingBudget {
  std::optional<int64_t> least_flops{};
};

struct Findings {
  /// The model, and what it ran on.
  std::string title, setting;
  bool is_dry_run = false;
  std::vector<Finding> policies{};
  /// Dry runs under a range of budgets, at the first policy's batch.
  std::vector<SweptBudget> sweep{};
  /// The program's arguments, and each setting's name and value.
  std::vector<std::string> arguments{};
  std::vector<std::vector<std::string>> settings{};
};

/// One page that needs no other file.
std::string as_html(const Findings& findings);
/// In the Trace Event Format, with a process for each policy.
std::string as_trace(const Findings& findings);

}  // namespace encore::cli
