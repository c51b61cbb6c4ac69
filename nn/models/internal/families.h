#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <encore/nn/models/model.h>
#include <encore/nn/weights/internal/weight_files.h>

// The table of built-in models: which `model_type`s and heads there are, and their files' habits.

namespace encore::internal {

/// A head of a family, and the names that `architectures` may give it.
struct Variant {
  nn::Head head;
  std::vector<std::string> architectures;
  std::unique_ptr<nn::Model> (*make)(const nn::Config&);
};

struct Family {
  std::string_view model_type;
  /// The encoder's name under a head. Empty if no head is ever new.
  std::string prefix;
  /// The first is the bare encoder.
  std::vector<Variant> variants;
  std::vector<std::string> usually_frozen{};
  /// What published files often lack, and is harmless to initialise.
  std::vector<std::string_view> optional_tensors{};
  /// What published files often hold for nothing, and is not worth a warning.
  std::vector<std::string_view> idle_tensors{};
  /// Where only the weights can say what the model is: tidies them, and amends the config.
  nn::Config (*fit_to_weights)(const nn::Config&, nn::Head, StoredTensors&) = nullptr;
  bool reads_text = false;

  /// Whether a tensor of a model with this head is the head's.
  bool in_head(nn::Head head, const std::string& name) const;
  /// BERT's pooler has the encoder's prefix and is often pretrained, but only a classifier reads
  /// it. So a new head keeps it, and makes it new only where the weights lack it.
  bool is_pooler(const std::string& name) const { return name.starts_with(prefix + ".pooler."); }
};

bool is_built_in(const nn::Config& config);
Family family_of(const nn::Config& config);
/// Without `head`, the one that the config's `architectures` names.
Variant variant_of(const nn::Config& config, std::optional<nn::Head> head);
/// That head, or none if the config names one that encore lacks.
nn::Head named_head(const nn::Config& config);

inline bool reads_text(const nn::Config& config) { return family_of(config).reads_text; }
/// transformers' class for a head, if it has one.
std::vector<std::string> architectures_of(const nn::Config& config, nn::Head head);

/// Writes the config as transformers expects it beside the model's weights.
void write_config(const nn::Model& model, const std::filesystem::path& file);

}  // namespace encore::internal
