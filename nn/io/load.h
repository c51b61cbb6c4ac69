#pragma once

#include <filesystem>
#include <memory>

#include <encore/nn/models/load.h>

namespace encore::io {

/// `nn::load_model`, which here also takes a Conformer CTC model in a file named `*.nemo`. Such a
/// model has Parakeet's config keys and tensor names; `LoadReport::stored_names` gives NeMo's.
std::unique_ptr<nn::Model> load_model(const std::filesystem::path& folder_or_nemo,
                                      const nn::LoadOptions& options = {});

}  // namespace encore::io
