#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <encore/core/error.h>

namespace encore::nn {

/// A model's `config.json`. Dots in a key lead into nested objects. A key that is absent or null
/// gives the caller's default; one of the wrong type is an error that names the file and the key.
class Config {
 public:
  /// With no keys.
  Config();
  /// `source` names the text in errors.
  static Config parse(std::string_view json, std::string source = "the config");
  static Config read(const std::filesystem::path& file);

  /// A copy with one value changed by `KEY=VALUE`. The value is JSON, or else a string.
  Config with(std::string_view assignment) const;

  /// Whether `with` set the key.
  bool is_overridden(const std::string& key) const;

  bool has(std::string_view key) const;
  /// Whether the key is there and null, where that means something else than its absence.
  bool is_null(std::string_view key) const;
  bool flag(std::string_view key, bool fallback) const;
  double number(std::string_view key, double fallback) const;
  /// From 0 to 1.
  double probability(std::string_view key, double fallback) const;
  /// From `least` to 2^31 - 1.
  int64_t integer(std::string_view key, int64_t fallback, int64_t least = 1) const;
  std::vector<int64_t> integers(std::string_view key, std::vector<int64_t> fallback) const;
  std::string text(std::string_view key, std::string_view fallback) const;
  /// A lone string is a list of one.
  std::vector<std::string> texts(std::string_view key) const;
  /// The classes' names in order, from `id2label`, or else `num_labels` of them, or else two.
  std::vector<std::string> labels() const;

  /// Throws an error that names the file, the key and its value, and then gives `reason`.
  [[noreturn]] void reject(std::string_view key, std::string_view reason) const;
  /// An error if `with` added a key that nothing has read since, which is surely misspelt.
  void check_overrides_were_read() const;

  std::string to_json() const;

 private:
  struct State;
  explicit Config(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace encore::nn
