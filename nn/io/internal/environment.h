#pragma once

#include <cstdlib>
#include <string>

#include <encore/nn/io/internal/text.h>

namespace encore::io::detail {

/// A variable's value; `fallback` if it is unset or empty.
inline std::string environment(const char* name, const std::string& fallback = {}) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

/// Whether a variable is true, in the spellings that huggingface_hub takes.
inline bool environment_flag(const char* name) {
  const std::string value = fold_case(environment(name));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

}  // namespace encore::io::detail
