#pragma once

#include <string>
#include <string_view>

#include <encore/cli/output.h>

namespace encore::cli {

/// Any text, as the content of an element or of a quoted attribute.
inline std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : printable(text)) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    html += is_markup ? "&#" + std::to_string(int{letter}) + ";" : std::string(1, letter);
  }
  return html;
}

/// In the unit that gives it one to three whole digits.
inline std::string in_units(double count, std::string_view unit) {
  constexpr std::string_view prefixes = "kMGTPE";
  size_t thousands = 0;
  for (; count >= 999.5 && thousands < prefixes.size(); ++thousands) count /= 1000;
  std::string text = fixed(count, count < 9.995 ? 2 : count < 99.95 ? 1 : 0);
  while (text.find('.') != std::string::npos && (text.back() == '0' || text.back() == '.'))
    text.pop_back();
  return text + " " + std::string(thousands > 0 ? prefixes.substr(thousands - 1, 1) : "") +
         std::string(unit);
}
inline std::string in_bytes(int64_t bytes) { return in_units(static_cast<double>(bytes), "B"); }

}  // namespace encore::cli
