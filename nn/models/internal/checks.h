#pragma once

#include <cstdint>
#include <string_view>

#include <encore/nn/internal/limits.h>
#include <encore/nn/weights/config.h>

// What every family asks of its config and its rows.

namespace encore::internal {

/// transformers lets `alias` stand for a family's `own` key, and prefers it if a config has both.
inline const char* key_in(const nn::Config& config, const char* own, const char* alias) {
  if (!config.has(alias)) return own;
  if (config.is_overridden(own))
    config.reject(alias, message("it comes before ", own, ", so set ", alias, " instead"));
  return alias;
}

inline int64_t layer_count_in(const nn::Config& config, std::string_view key, int64_t fallback,
                              int64_t least = 0) {
  const int64_t count = config.integer(key, fallback, least);
  if (count > limits::layers) config.reject(key, message("it must be at most ", limits::layers));
  return count;
}

inline double epsilon_in(const nn::Config& config, std::string_view key, double fallback) {
  const double epsilon = config.number(key, fallback);
  if (epsilon < 0) config.reject(key, "it cannot be negative");
  return epsilon;
}

inline void check_row_length(int64_t length, std::string_view unit, int64_t least = 1) {
  if (length < least)
    fail("a row has ", length, " ", unit, ", but the model needs at least ", least);
}

}  // namespace encore::internal
