#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include <encore/cli/commands.h>
#include <encore/nn/lora.h>
#include <encore/nn/models/load.h>

// From a command's MODEL and flags to the library's paths and options.

namespace encore::cli {

/// `io::resolve_model`. Before weights are downloaded, `try_out` makes what the command will make
/// of the folder, but with the options that it is given, which put the model on `meta()`. So a
/// model that the command would refuse costs no download.
std::filesystem::path find_model(
    const std::string& name, const CommonFlags& common,
    const std::function<void(const std::filesystem::path&, const nn::LoadOptions&)>& try_out);

/// For a command that takes any head, or makes one. A dry run downloads no weights.
std::filesystem::path find_encoder(const std::string& name, const CommonFlags& common,
                                   bool dry_run = false);

/// None without `--lora`.
std::optional<nn::LoraOptions> lora_options(const CommonFlags& common);

}  // namespace encore::cli
