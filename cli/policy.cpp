#include <string_view>

#include <encore/cli/policy.h>
#include <encore/core/error.h>
#include <encore/nn/study_files.h>

namespace encore::cli {

constexpr std::string_view plan_prefix = "plan:";

bool is_plan(const std::string& name) { return name.starts_with(plan_prefix); }

void check_policy(const std::string& name) {
  if (name == plan_prefix || name == "plan") fail("give the plan's file, as in plan:F.json");
  if (!is_plan(name)) parse_policy(name);
}

bool is_budget(const std::string& name) {
  return is_plan(name) || parse_policy(name).budget_bytes().has_value();
}

Policy policy_named(const std::string& name) {
  if (!is_plan(name)) return parse_policy(name);
  return Policy::plan(nn::load_plan(name.substr(plan_prefix.size())));
}

}  // namespace encore::cli
