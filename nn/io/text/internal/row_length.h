#pragma once

#include <algorithm>
#include <optional>

#include <encore/nn/io/text/tokenizer.h>

namespace encore::io::detail {

/// The most tokens in a row: `wanted`, or else what the tokenizer's files or the config say.
inline int64_t longest_row(const nn::Config& config, const Tokenizer& tokenizer,
                           std::optional<int64_t> wanted) {
  const int64_t positions = config.integer("max_position_embeddings", 512);
  const bool is_bounded = config.text("model_type", "").starts_with("deberta") &&
                          config.flag("position_biased_input", true);
  if (wanted && is_bounded && *wanted > positions) {
    fail("the maximum length is ", *wanted, ", but the model has positions for only ", positions,
         " tokens: lower it");
  }
  const int64_t longest = wanted.value_or(tokenizer.model_max_length().value_or(positions));
  return is_bounded ? std::min(longest, positions) : longest;
}

}  // namespace encore::io::detail
