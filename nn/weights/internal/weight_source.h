#pragma once

#include <functional>
#include <memory>
#include <string>

#include <encore/nn/models/load.h>
#include <encore/nn/weights/internal/weight_files.h>

namespace encore::internal {

/// Weights wherever they are kept, such as inside an archive.
struct WeightSource {
  /// For messages.
  std::string name;
  std::function<StoredTensors()> open;
  /// The source's name for a module's tensor, if the two differ.
  std::function<std::string(const std::string&)> stored_name{};
};

/// As `nn::load_weights` and `nn::load_model`.
nn::LoadReport load_weights_from(nn::Module& module, const WeightSource& source,
                                 const nn::LoadWeightsOptions& options);
std::unique_ptr<nn::Model> load_model_from(const nn::Config& config, const WeightSource& source,
                                           const nn::LoadOptions& options);

}  // namespace encore::internal
