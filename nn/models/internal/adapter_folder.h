#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <encore/nn/linear.h>
#include <encore/nn/models/model.h>
#include <encore/nn/weights/internal/weight_files.h>

namespace encore::internal {

/// What PEFT puts before a model's own names in an adapter's file.
inline constexpr std::string_view adapter_prefix = "base_model.model.";
/// encore's own file beside PEFT's. As `config.json`, it would make transformers take the folder
/// for a whole model.
inline constexpr const char* adapted_config_file = "encore_config.json";
/// The values of `task_type`.
inline constexpr std::array<std::pair<const char*, nn::Head>, 5> peft_tasks{{
    {"SEQ_CLS", nn::Head::classification},
    {"TOKEN_CLS", nn::Head::token_classification},
    {"QUESTION_ANS", nn::Head::question_answering},
    {"SEQ_2_SEQ_LM", nn::Head::generation},
    {"FEATURE_EXTRACTION", nn::Head::none},
}};

/// A PEFT adapter folder, checked for settings that encore lacks. No tensor is read before it is
/// needed.
class AdapterFolder {
 public:
  /// Reads only `adapter_config.json`.
  explicit AdapterFolder(std::filesystem::path folder);

  const std::filesystem::path& folder() const { return folder_; }
  /// The base model as the config names it, and the revision of it, which may be empty.
  std::string base_name() const;
  std::string base_revision() const { return config_.text("revision", ""); }
  /// The base model if it is a path, from the working folder or else from the adapter's.
  std::optional<std::filesystem::path> local_base() const;

  /// The config of the adapted model: the base's, with the adapter's head.
  nn::Config model_config(const nn::Config& base) const;
  /// The tensors that replace the base's, under the model's names.
  StoredTensors whole_tensors() const;

  /// Sets the updates. A layer's name may have or lack `optional_prefix`. An update whose layer is
  /// absent is an error, unless it `may_be_unused`.
  void attach(nn::Module& model, const std::string& optional_prefix = "",
              const std::function<bool(const std::string&)>& may_be_unused = {}) const;

 private:
  struct Contents;
  Contents contents() const;
  nn::LowRankSettings settings_of(const std::string& layer, int64_t rank) const;

  std::filesystem::path folder_;
  nn::Config config_;
};

/// `known`, and the other modules that training changes, apart from LoRA's updates.
std::vector<std::string> modules_trained_whole(const nn::Module& model,
                                               std::vector<std::string> known);

}  // namespace encore::internal
