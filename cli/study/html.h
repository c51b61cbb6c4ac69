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

}  // namespace encore::cli
