#pragma once

#include <memory>
#include <string>
#include <vector>

#include <encore/nn/recorder.h>
#include <encore/nn/study.h>

namespace encore::cli {

/// What `study` found under one policy.
struct Finding {
  std::string policy;
  int64_t batch = 0;
  /// Empty if it fitted.
  std::string error{};
  nn::StudyResult result{};
  std::unique_ptr<nn::Recorder> recording{};
};

struct Findings {
  /// The model, and what it ran on.
  std::string title, setting;
  bool is_dry_run = false;
  std::vector<Finding> policies{};
  /// Dry runs under a range of budgets, at the first policy's batch.
  std::vector<nn::StudyResult> sweep{};
};

/// One page that needs no other file.
std::string as_html(const Findings& findings);
/// In the Trace Event Format, with a process for each policy.
std::string as_trace(const Findings& findings);

}  // namespace encore::cli
