#include <algorithm>
#include <charconv>

#include <encore/core/error.h>
#include <encore/tests/cuda_ptx/syntax.h>

namespace encore::cuda_ptx {
namespace {

constexpr std::string_view blanks = " \t\n";

std::string_view take(std::string_view& text, size_t count) {
  const std::string_view front = text.substr(0, count);
  text.remove_prefix(front.size());
  return front;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  take(text, text.find_first_not_of(blanks));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

Words split(std::string_view text, std::string_view separators) {
  Words words;
  for (; !text.empty(); take(text, 1)) {
    const std::string_view word = take(text, text.find_first_of(separators));
    if (!word.empty()) words.push_back(word);
  }
  return words;
}

Words split_operands(std::string_view text) {
  Words operands;
  for (; !(text = trimmed(text)).empty(); take(text, 1))
    operands.push_back(trimmed(take(text, text.find(',', text[0] == '{' ? text.find('}') : 0))));
  return operands;
}

std::string_view take_statement(std::string_view& text) {
  const auto ends_with_line = [&] {
    return std::ranges::any_of(
        std::array{"//", ".version", ".target", ".address_size", ".file", ".loc ", ".loc\t"},
        [&](const char* start) { return text.starts_with(start); });
  };
  while (take(text, text.find_first_not_of(" \t\n;")), ends_with_line())
    take(text, text.find('\n'));
  if (text.starts_with('{') || text.starts_with('}')) return take(text, 1);
  const size_t end = text.find_first_of(" \t\n;:");
  if (end != std::string_view::npos && text[end] == ':' && text.substr(end, 2) != "::")
    return take(text, end + 1);
  // A function's heading has no semicolon, and ends at its body.
  const std::string_view statement = text.substr(0, text.find(';'));
  const bool is_heading = text.starts_with('.') && statement.find('(') != std::string_view::npos;
  return trimmed(
      take(text, is_heading ? std::min(statement.find('{'), statement.size()) : statement.size()));
}

std::optional<uint64_t> literal(std::string_view word) {
  const bool is_negative = word.starts_with('-');
  if (is_negative) take(word, 1);
  if (word.ends_with('U')) word.remove_suffix(1);
  const bool is_hex = word.size() > 2 && word[0] == '0' &&
                      std::string_view("xXfFdD").find(word[1]) != std::string_view::npos;
  if (is_hex) take(word, 2);
  uint64_t value = 0;
  const char* end = word.data() + word.size();
  const auto result = std::from_chars(word.data(), end, value, is_hex ? 16 : 10);
  if (result.ec != std::errc() || result.ptr != end) return {};
  return is_negative ? -value : value;
}

std::optional<Space> space_named(std::string_view word) {
  if (word == "global") return Space::global;
  if (word == "shared" || word == "shared::cta") return Space::shared;
  if (word == "local") return Space::local;
  if (word == "param") return Space::param;
  if (word == "const") return Space::constant;
  return {};
}

size_t element_bytes(std::string_view declaration) {
  for (const std::string_view word : split(declaration)) {
    if (word.size() < 3 || word[0] != '.') continue;
    if (const auto bits = literal(word.substr(2)); bits && word[1] != 'v') return *bits / 8;
  }
  fail("no type in `", declaration, "`");
}

Variable parse_variable(std::string_view declaration) {
  const Words words = split(declaration), parts = split(words.back(), "[]");
  const auto space = std::ranges::find_if(
      words, [](std::string_view word) { return space_named(word.substr(1)).has_value(); });
  if (space == words.end()) fail("unknown directive `", declaration, "`");
  Variable variable{std::string(parts[0]), *space_named(space->substr(1)),
                    element_bytes(declaration), words.back().ends_with("[]")};
  for (size_t dim = 1; dim < parts.size(); ++dim) variable.bytes *= literal(parts[dim]).value();
  return variable;
}

}  // namespace encore::cuda_ptx
