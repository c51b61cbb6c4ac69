#pragma once

#include <filesystem>
#include <memory>

#include <encore/nn/models/load.h>

namespace encore::io {

/// `nn::load_model`, which here also takes a Conformer CTC model in a file named `*.nemo`. Such a
/// model has Parakeet's config keys and tensor names; `LoadReport::stored_names` gives NeMo's.
/// An adapter's base model may be on the hub.
std::unique_ptr<nn::Model> load_model(const std::filesystem::path& folder_or_nemo,
                                      const nn::LoadOptions& options = {});

/// Writes an adapter and its base as one plain model, with the tokenizer and processor files, into
/// a folder that is new or empty.
void merge_adapter(const std::filesystem::path& adapter, const std::filesystem::path& folder,
                   const nn::LoadOptions& options = {});

}  // namespace encore::io
