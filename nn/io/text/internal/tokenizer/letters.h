#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace encore::io::detail {

/// Text on its way to tokens. Each code point knows which of the user's it came from.
struct Letters {
  std::u32string codes;
  std::vector<int64_t> origins;

  Letters() = default;
  explicit Letters(std::string_view utf8);

  size_t size() const { return codes.size(); }
  Letters slice(size_t begin, size_t end) const;
  void append(std::u32string_view more, int64_t origin);
  void append(const Letters& other, size_t begin, size_t end);
  /// Nothing is put before an empty text.
  void prepend(std::u32string_view prefix);
};

/// Fails if `size` letters are far more than the part of the user's text that `old` stands for.
/// Each stage of a tokenizer may lengthen a text, so a few could make it any length.
void check_growth(const Letters& old, size_t size);

/// A letter of a rewritten text, and how many of the old text's it stands for. It takes the origin
/// of the first of those or, if it stands for none, of the old letter before it.
struct Edit {
  char32_t code;
  size_t replaces;
};
Letters rewrite(const Letters& old, std::span<const Edit> edits);

/// Each stretch that is not UTF-8 becomes U+FFFD.
std::u32string to_codes(std::string_view utf8);
std::string to_utf8(std::u32string_view codes);

bool is_space(char32_t code);

}  // namespace encore::io::detail
