#pragma once

#include <filesystem>

#include <encore/autograd/plan.h>

// Graphs and plans as JSON, for a solver in another language. docs/planning.md has the keys.

namespace encore::nn {

void save_graph(const std::filesystem::path& file, const TapeGraph& graph);
TapeGraph load_graph(const std::filesystem::path& file);

/// A plan's file may be its graph's, with more keys.
void save_plan(const std::filesystem::path& file, const TapePlan& plan);
TapePlan load_plan(const std::filesystem::path& file);

}  // namespace encore::nn
