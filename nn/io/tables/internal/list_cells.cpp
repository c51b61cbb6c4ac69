#include <algorithm>
#include <charconv>

#include <encore/nn/internal/json.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tables/internal/list_cells.h>
#include <encore/nn/io/text/internal/tokenizer/letters.h>

namespace encore::io::detail {
namespace {

using Items = std::optional<std::vector<std::string>>;
constexpr std::string_view separators = ", \t\n";

/// Takes what follows a backslash in a Python string.
std::string take_escaped(std::string_view& text) {
  const char kind = text[0];
  text.remove_prefix(1);
  const size_t digits = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
  uint32_t code = 0;
  if (digits > 0 && text.size() >= digits &&
      std::from_chars(text.data(), text.data() + digits, code, 16).ptr == text.data() + digits) {
    text.remove_prefix(digits);
    return to_utf8(std::u32string(1, code));
  }
  return {kind == 'n' ? '\n' : kind == 't' ? '\t' : kind == 'r' ? '\r' : kind};
}

/// `text` is what stands between the brackets.
Items python_items(std::string_view text) {
  std::vector<std::string> items;
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(separators), text.size()));
    if (text.empty()) return items;
    const char quote = text[0];
    if (quote != '\'' && quote != '"') {
      const std::string& number =
          items.emplace_back(text.substr(0, text.find_first_of(separators)));
      if (number.find_first_not_of("0123456789.-") != std::string::npos || number == "...")
        return {};
      text.remove_prefix(number.size());
      continue;
    }
    std::string& item = items.emplace_back();
    for (text.remove_prefix(1); !text.starts_with(quote);) {
      if (text.size() < 2) return {};
      const char letter = text[0];
      text.remove_prefix(1);
      item += letter == '\\' ? take_escaped(text) : std::string{letter};
    }
    text.remove_prefix(1);
  }
}

}  // namespace

Items list_in(std::string_view cell) {
  cell = strip(cell);
  if (!cell.starts_with('[') || !cell.ends_with(']')) return {};
  if (!internal::Json::accept(cell)) return python_items(cell.substr(1, cell.size() - 2));
  std::vector<std::string> items;
  for (const internal::Json& item : internal::parse_json(cell, "a list")) {
    if (item.is_structured() || item.is_null()) return {};
    items.push_back(item.is_string() ? item.get<std::string>() : item.dump());
  }
  return items;
}

}  // namespace encore::io::detail
