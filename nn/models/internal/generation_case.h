#pragma once

#include <filesystem>

#include <encore/nn/models/model.h>
#include <encore/nn/weights/safetensors.h>

namespace encore::internal {

/// Searches with the arguments under `generate` in a case folder's `case.json`. Returns `sequences`
/// and, for beams, `sequences_scores`, laid out as transformers' `generate` does.
TensorMap run_generation_case(const std::filesystem::path& folder, const nn::Model& model,
                              const nn::ModelInput& input);

}  // namespace encore::internal
