#pragma once

#include <string>

#include <encore/autograd/policy.h>

namespace encore::cli {

/// Checks the value of `--checkpoint`, without opening a plan's file.
void check_policy(const std::string& name);
bool is_plan(const std::string& name);
/// Whether it is `budget:`, `best:` or `plan:`.
bool is_budget(const std::string& name);
/// As `parse_policy`, and also `plan:FILE`.
Policy policy_named(const std::string& name);

}  // namespace encore::cli
