#pragma once

#include <set>

#include <encore/core/internal/meta_backend.h>
#include <encore/cuda/libraries/conv_cudnn.h>

namespace encore::internal::gpu {

/// A device without data, like `meta()`, that notes what cuDNN would be asked to plan for a model's
/// convolutions and their gradients: the smallest piece, a middling one and the largest.
struct ConvRecorder final : MetaBackend {
  std::set<ConvProblem> problems;

  void conv(const ConvArgs& args) override {
    const std::vector<int64_t> sizes = piece_sizes(Strip(args));
    for (const ConvResult result : {ConvResult::y, ConvResult::x, ConvResult::weight}) {
      if (method_of(args, result) != ConvMethod::cudnn) continue;
      for (const int64_t size : {sizes.front(), sizes[sizes.size() / 2], sizes.back()})
        problems.insert(problem_of(args, result, size, false));
    }
  }
};

}  // namespace encore::internal::gpu
