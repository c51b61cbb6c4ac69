#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <encore/nn/module.h>

namespace encore::nn {

/// The types that a module computed with, after any casts.
struct ModuleDtypes {
  std::string module;
  /// Absent for integer inputs, and for a module whose weights are all in its children.
  std::optional<DType> input, weight, output;
  /// Each distinct cast, as in `weight: f32 to bf16`. Those that serve a later op that has no
  /// weights name that op.
  std::vector<std::string> casts;
};

/// Runs `forward` with grad mode off, and returns a row for each module of `root` that has weights
/// in or below it, in the order that they ran. An op belongs to the module whose weight it reads,
/// so a user's own modules need no annotation. `names` may give other names to the parameters, as
/// `LoadReport::stored_names` does.
std::vector<ModuleDtypes> trace_dtypes(const Module& root, const std::function<void()>& forward,
                                       const std::map<std::string, std::string>& names = {});

}  // namespace encore::nn
