#pragma once

#include <filesystem>

#include <encore/autograd/policy.h>
#include <encore/nn/models/load.h>
#include <encore/nn/weights/safetensors.h>

namespace encore::internal {

struct CaseOptions {
  Policy policy = Policy::none;
  Device device = default_device();
  /// `KEY=VALUE` changes to the config.
  std::vector<std::string> overrides{};
  /// Dotted parts to freeze beyond the case's own. `none` clears the case's.
  std::vector<std::string> freeze{};
  std::optional<DType> autocast{};
  /// `io::load_model` also finds an adapter's base on the hub.
  decltype(&nn::load_model) load = nn::load_model;
};

/// Runs forward and backward on a case folder: a model folder with `inputs.safetensors` and
/// `case.json`, as docs/program.md describes. Returns its outputs and gradients under the keys that
/// transformers' results have in `expected.safetensors`, which it never reads.
TensorMap run_case(const std::filesystem::path& folder, const CaseOptions& options = {});

}  // namespace encore::internal
