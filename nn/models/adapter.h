#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <encore/nn/module.h>

// LoRA adapters in the folders that PEFT reads and writes. `load_model` takes such a folder too.

namespace encore::nn {

struct AdapterOptions {
  /// The hub name or the path of the model that the adapter changes.
  std::string base_model{};
  /// Modules to save whole, such as a head. Any other that training changes is saved too.
  std::vector<std::string> trained_whole{};
};

/// Writes `adapter_config.json` and `adapter_model.safetensors` into a folder, which it makes if
/// need be. A built-in model's config, with its head and labels, goes into `encore_config.json`.
void save_adapter(const Module& model, const std::filesystem::path& folder,
                  const AdapterOptions& options = {});

/// Gives a module's linear layers the adapter's updates, in place of any that they have, and
/// overwrites the modules that it holds whole. It freezes nothing. Names and shapes are checked
/// before the module is changed.
void load_adapter(Module& model, const std::filesystem::path& folder);

/// Whether the folder has an `adapter_config.json`, and no whole model's weights.
bool is_adapter(const std::filesystem::path& folder);

}  // namespace encore::nn
