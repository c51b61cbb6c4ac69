#pragma once

#include <string>

#include <encore/nn/internal/json.h>
#include <encore/nn/io/audio/log_mel.h>
#include <encore/nn/weights/config.h>

namespace encore::io::detail {

/// A `model_config.yaml` of a Conformer with a CTC head. Absent keys take NeMo's defaults. Each
/// part rejects the settings that it does not implement, and those that it does not know.
class NemoConfig {
 public:
  NemoConfig(const std::string& yaml, const std::string& source);

  /// In the keys of transformers' `ParakeetForCTC`.
  nn::Config model() const;
  /// `window` and `filters` are those stored with the weights; either may be empty.
  LogMel log_mel(std::vector<float> window, std::vector<float> filters) const;
  /// The archive's member that is the SentencePiece model; empty for a model of characters.
  std::string tokenizer_file() const;
  /// Without the blank.
  int64_t classes() const;
  const nn::Config& values() const { return values_; }

 private:
  /// Null where the key is absent, and a JSON null where it is written as one.
  const internal::Json* find(const std::string& key) const;
  /// The key must be absent, or have one of the values in the JSON array `allowed`.
  void require(const std::string& key, std::string_view allowed) const;
  void require_class(const std::string& section, const std::string& name) const;
  /// `keys` is a list of words.
  void require_known(const std::string& section, std::string_view keys) const;
  internal::Json encoder() const;
  /// The keys that are set, that only NeMo's training reads, and that are not implemented.
  std::vector<std::string> ignored_in_training() const;
  int64_t samples(const std::string& name, double default_seconds) const;
  double log_guard() const;

  std::string source_;
  internal::Json json_;
  nn::Config values_;
};

}  // namespace encore::io::detail
