#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <encore/nn/module.h>

namespace encore::nn {

/// Writes parameters and buffers as safetensors; a tied one once, under its first name.
void save_weights(const Module& module, const std::filesystem::path& file);

struct LoadWeightsOptions {
  /// A first dotted part that the file's names and the module's may each have or lack.
  std::string optional_prefix{};
  /// Names the tensors that the file may lack. They keep their values.
  std::function<bool(const std::string& name)> may_be_missing{};
  /// Where the tensors of a module on `meta()` are to be put. Building there first spares the work
  /// of initialising what the file replaces.
  std::optional<Device> device{};
  /// Names the tensors that the file may hold beyond the module's without a warning.
  std::function<bool(const std::string& name)> may_be_unused{};
};

struct LoadReport {
  /// The file's name for each of the module's tensors that it had.
  std::map<std::string, std::string> stored_names;
  std::vector<std::string> missing;
  /// What the file holds beyond the module's tensors. It gives one warning.
  std::vector<std::string> unused;
};

/// Loads a safetensors file, a PyTorch checkpoint, or a model folder's weights, converting them to
/// the module's dtypes. Weight norm may be spelt `weight_g` and `weight_v`, and a `LayerNorm`'s
/// weight and bias `gamma` and `beta`. Names, shapes and dtypes are checked before the module is
/// changed.
LoadReport load_weights(Module& module, const std::filesystem::path& path,
                        const LoadWeightsOptions& options = {});

/// `Module::freeze` for each of `names`, which may be spelt as the module or as the loaded file
/// spells them. If `none` is among them, everything is unfrozen first.
void freeze_by_stored_names(Module& module, const std::vector<std::string>& names,
                            const LoadReport& report);

}  // namespace encore::nn
