#pragma once

#include <string>

#include <encore/cli/study/findings.h>

// SVG elements that carry all their own style.

namespace encore::cli {

/// Live bytes over one policy's step, on scales that all the policies share.
std::string memory_chart(const Findings& all, const Finding& finding);
/// Recomputation against peak bytes: the budgets' curve, and each policy as a point.
std::string trade_off_chart(const Findings& all);

}  // namespace encore::cli
