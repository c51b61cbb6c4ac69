#pragma once

#include <algorithm>
#include <optional>

#include <encore/nn/io/text/tokenizer.h>

namespace encore::io::detail {

/// The tokens that a model with absolute positions has room for. None for any other.
inline std::optional<int64_t> most_positions(const nn::Config& config) {
  const std::string type = config.text("model_type", "");
  const int64_t positions = config.integer("max_position_embeddings", 512);
  if (type.ends_with("roberta")) return positions - config.integer("pad_token_id", 1, 0) - 1;
  const bool is_absolute = type.starts_with("deberta") ? config.flag("position_biased_input", true)
                                                       : type.ends_with("bert");
  return is_absolute ? std::optional(positions) : std::nullopt;
}

/// The most tokens in a row: `wanted`, or else what the tokenizer's files or the config say.
inline int64_t longest_row(const nn::Config& config, const Tokenizer& tokenizer,
                           std::optional<int64_t> wanted) {
  const int64_t most = most_positions(config).value_or(INT64_MAX);
  if (wanted && *wanted > most) {
    fail("the maximum length is ", *wanted, ", but the model has positions for only ", most,
         " tokens: lower it");
  }
  const int64_t usual = config.integer("max_position_embeddings", 512);
  return std::min(wanted.value_or(tokenizer.model_max_length().value_or(usual)), most);
}

}  // namespace encore::io::detail
