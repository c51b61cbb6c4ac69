#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace encore::cli {

/// One JSON object, with its keys in the order given. A number that is not finite is null.
class JsonLine {
 public:
  JsonLine& add(std::string_view key, std::string_view text);
  JsonLine& add(std::string_view key, double number);
  JsonLine& add(std::string_view key, int64_t number);
  JsonLine& add(std::string_view key, std::same_as<bool> auto flag) {
    return add_json(key, flag ? "true" : "false");
  }
  JsonLine& add_null(std::string_view key) { return add_json(key, "null"); }
  JsonLine& add_list(std::string_view key, const std::vector<std::string>& texts);
  /// `json` is a value that is already JSON, from `text` or `json_list`.
  JsonLine& add_json(std::string_view key, std::string_view json);
  std::string text() const { return "{" + members_ + "}"; }
  void print() const;

 private:
  std::string members_;
};

/// Of values that are already JSON.
std::string json_list(const std::vector<std::string>& values);

/// Whether standard error is a terminal, on which a line can be redrawn.
bool can_show_status();
/// Draws a line there in place of the last. An empty one wipes it, as the two functions below do.
void show_status(std::string_view text);

/// Writes a line to standard output at once. An error if it cannot.
void print_line(std::string_view line);
/// Writes a line to standard error, after `label` and a colon.
void print_message(std::string_view label, std::string_view text);

/// Text from a user's files with its control characters escaped, so that it can neither break a
/// table nor steer the terminal.
std::string printable(std::string_view text);

std::string fixed(double number, int decimals);
/// With one decimal, and no unit.
std::string megabytes(int64_t bytes);
std::string percent(int64_t part, int64_t whole);
std::string aligned_left(std::string_view text, size_t width);
std::string aligned_right(std::string_view text, size_t width);

}  // namespace encore::cli
