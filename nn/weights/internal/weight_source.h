#pragma once

#include <functional>
#include <memory>
#include <string>

#include <encore/nn/models/load.h>
#include <encore/nn/weights/internal/weight_files.h>

namespace encore::internal {

class AdapterFolder;

/// Weights wherever they are kept, such as inside an archive.
struct WeightSource {
  /// For messages.
  std::string name;
  /// For a model on `meta()`, it may be null: the config alone then says what the model is.
  std::function<StoredTensors()> open;
  /// The source's name for a module's tensor, if the two differ.
  std::function<std::string(const std::string&)> stored_name{};
  /// What to put on top of a model that is loaded from it.
  const AdapterFolder* adapter = nullptr;
};

/// As `nn::load_weights` and `nn::load_model`.
nn::LoadReport load_weights_from(nn::Module& module, const WeightSource& source,
                                 const nn::LoadWeightsOptions& options);
std::unique_ptr<nn::Model> load_model_from(const nn::Config& config, const WeightSource& source,
                                           const nn::LoadOptions& options);
/// The same for a whole model's folder.
std::unique_ptr<nn::Model> load_folder(const std::filesystem::path& folder,
                                       const nn::LoadOptions& options,
                                       const AdapterFolder* adapter = nullptr);

/// The model on `meta()`, to check a config or to list its tensors. It draws no random number, and
/// counts against no limit. `source` is for messages.
std::unique_ptr<nn::Model> outline_of(const nn::Config& config, const nn::LoadOptions& options,
                                      const std::string& source);

/// What `save_weights` writes: parameters and buffers, a tied one under its first name.
std::map<std::string, Tensor> distinct_tensors(const nn::Module& module);

}  // namespace encore::internal
