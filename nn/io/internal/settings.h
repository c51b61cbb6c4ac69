#pragma once

#include <filesystem>
#include <string>

#include <encore/core/error.h>
#include <encore/nn/internal/json.h>

namespace encore::io::detail {

using internal::Json;

/// The JSON object of an optional file in a model folder.
struct Settings {
  std::string source;
  Json values = Json::object();

  /// An absent file has no values. A dangling link, as a copied snapshot has, is an error.
  Settings(const std::filesystem::path& folder, const char* name) : source(folder / name) {
    std::error_code ignored;
    if (!std::filesystem::is_directory(folder, ignored)) {
      fail(folder.string(), " is not a model folder: give the folder that holds config.json");
    }
    if (std::filesystem::exists(std::filesystem::symlink_status(source, ignored))) {
      values = internal::read_json_object(source);
    }
  }

  /// `fallback` stands for an absent or null value, and says what type is expected.
  template <class T>
  T get(const char* key, const T& fallback) const {
    const auto found = values.find(key);
    if (found == values.end() || found->is_null()) return fallback;
    const std::string_view expected = Json(fallback).type_name();
    if (found->type_name() != expected) {
      fail(source, ": ", key, " must be a JSON ", expected, ", not ", found->dump());
    }
    return found->template get<T>();
  }
};

/// Picks the processor and the tokenizer where a folder's files name none.
inline bool is_parakeet(const std::filesystem::path& folder) {
  return Settings(folder, "config.json").get("model_type", std::string()).starts_with("parakeet");
}

inline bool has_parakeet_tokenizer(const std::filesystem::path& folder) {
  const std::string kind =
      Settings(folder, "tokenizer_config.json").get("tokenizer_class", std::string());
  return kind.empty() ? is_parakeet(folder) : kind.starts_with("Parakeet");
}

}  // namespace encore::io::detail
