#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace encore::io {

/// Whether `text` has the form of a model's name on the Hugging Face hub: `name` or `owner/name`.
bool is_hub_name(std::string_view text);

struct ResolveOptions {
  /// False to leave the weights on the hub, as for a tokenizer or a dry run. A `.nemo` file and an
  /// adapter's own weights are still fetched, since they say what the model is.
  bool weights = true;
  /// Is shown the folder, with every other file in it, before weights are downloaded. It throws to
  /// refuse the model. For an adapter, it is shown the adapter's folder.
  std::function<void(const std::filesystem::path& folder)> check{};
};

/// An existing path gives the folder or `.nemo` file that it stands for: itself, the folder of a
/// `config.json` or of its weights, or the model inside a hub cache's or a clone's folder.
///
/// Anything else is taken as a hub name: the model's configuration, weights (safetensors, or else
/// PyTorch's), and tokenizer and processor files are fetched into the standard Hugging Face cache,
/// and their folder is returned. For `owner/name` with no `config.json`, its file `name.nemo` is
/// fetched and returned. When the hub cannot be asked, a complete cached copy is used. Threads and
/// processes may fetch the same model at once.
///
/// A LoRA adapter gives its own folder, and its base model is fetched too.
std::filesystem::path resolve_model(const std::string& path_or_name);
std::filesystem::path resolve_model_with(const std::string& path_or_name,
                                         const ResolveOptions& options);

}  // namespace encore::io
