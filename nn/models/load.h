#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <encore/nn/lora.h>
#include <encore/nn/models/model.h>
#include <encore/nn/weights/weights.h>

namespace encore::nn {

struct LoadOptions {
  /// By default, the one that the config's `architectures` names.
  std::optional<Head> head{};
  Device device = default_device();
  /// `KEY=VALUE` changes to the config.
  std::vector<std::string> overrides{};
  /// If the weights lack the head, initialise one and warn. That is for training: without it, a
  /// missing head is an error, since a random one would answer nonsense.
  bool allow_new_head = false;
  /// If given, is filled in.
  LoadReport* report = nullptr;
  /// Initialise the head even if the weights have one, as for another vocabulary or other labels.
  bool new_head = false;
};

/// Loads a Hugging Face model folder, in eval mode, with every parameter trainable and in f32.
/// The config's `model_type` picks the family. For a hub name, see `io::resolve_model`. On
/// `meta()`, the folder needs no weights.
///
/// A LoRA adapter's folder gives its base model with the adapter attached, and only the adapter's
/// parameters trainable. Here the base must be a local path; `io::load_model` also looks on the
/// hub.
std::unique_ptr<Model> load_model(const std::filesystem::path& folder,
                                  const LoadOptions& options = {});

/// A model with random weights, in training mode.
std::unique_ptr<Model> make_model(const Config& config, const LoadOptions& options = {});

/// Writes `config.json` and `model.safetensors` into a folder, which it makes if need be. Both
/// `load_model` and transformers read them. LoRA's updates are written as part of their layers'
/// weights. To replace a whole folder at once, see `replace_folder`.
void save_model(const Model& model, const std::filesystem::path& folder);

/// The modules that LoRA should train whole: the head, unless it
/// is one over the vocabulary, and BERT's pooler if `report` says that the weights lacked it.
std::vector<std::string> head_modules(const Model& model, const LoadReport& report = {});

/// `options` for `add_lora` on a built-in model: with its `head_modules` trained whole and, unless
/// there are targets, with PEFT's usual ones, attention's query and value projections.
LoraOptions lora_for(const Model& model, LoraOptions options = {}, const LoadReport& report = {});

/// What fine-tuning leaves frozen by custom, for `Module::freeze`: Wav2Vec2's feature encoder.
std::vector<std::string> usually_frozen(const Model& model);

}  // namespace encore::nn
