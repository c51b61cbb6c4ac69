#pragma once

#include <filesystem>

namespace encore::internal {

/// The folder or `.nemo` file that an existing path plainly stands for: the folder of a
/// `config.json` or of its weights, the current snapshot of a hub cache's `models--owner--name`, or
/// the only archive in a clone. Any other path is returned as it is, or fails `check_model_folder`.
std::filesystem::path model_at(const std::filesystem::path& path);

/// Fails unless it is an adapter or a folder with a `config.json`, and names the models that are
/// inside it.
void check_model_folder(const std::filesystem::path& folder);

}  // namespace encore::internal
