#pragma once

#include <set>

#include <encore/core/internal/meta_backend.h>
#include <encore/cuda/libraries/conv_plan.h>

namespace encore::internal::gpu {

/// A device without data, like `meta()`, that notes the convolutions which a model asks of it.
struct ConvRecorder final : MetaBackend {
  std::set<ConvProblem> problems;

  void conv(const ConvArgs& args) override {
    problems.insert(problem_of(args, ConvResult::y, false));
  }
};

}  // namespace encore::internal::gpu
