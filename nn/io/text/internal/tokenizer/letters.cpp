#include <unictype.h>
#include <unistr.h>

#include <algorithm>
#include <array>
#include <numeric>

#include <encore/core/error.h>
#include <encore/nn/internal/limits.h>
#include <encore/nn/io/text/internal/tokenizer/letters.h>

namespace encore::io::detail {

Letters::Letters(std::string_view utf8) : codes(to_codes(utf8)), origins(codes.size()) {
  std::iota(origins.begin(), origins.end(), 0);
}

Letters Letters::slice(size_t begin, size_t end) const {
  Letters part;
  part.append(*this, begin, end);
  return part;
}

void Letters::append(std::u32string_view more, int64_t origin) {
  codes += more;
  origins.resize(codes.size(), origin);
}

void Letters::append(const Letters& other, size_t begin, size_t end) {
  codes.append(other.codes, begin, end - begin);
  origins.insert(origins.end(), other.origins.data() + begin, other.origins.data() + end);
}

void Letters::prepend(std::u32string_view prefix) {
  if (codes.empty()) return;
  codes.insert(0, prefix);
  origins.insert(origins.begin(), prefix.size(), int64_t{origins.front()});
}

void check_growth(const Letters& old, size_t size) {
  const int64_t typed = old.origins.empty() ? 0 : old.origins.back() - old.origins.front() + 1;
  if (static_cast<int64_t>(size) > internal::limits::text_growth * typed) {
    fail("its rules make a text over ", internal::limits::text_growth, " times as long");
  }
}

Letters rewrite(const Letters& old, std::span<const Edit> edits) {
  check_growth(old, edits.size());
  Letters text;
  size_t at = 0;
  for (const Edit& edit : edits) {
    text.codes += edit.code;
    text.origins.push_back(old.origins[edit.replaces == 0 && at > 0 ? at - 1 : at]);
    at += edit.replaces;
  }
  return text;
}

std::u32string to_codes(std::string_view utf8) {
  constexpr int unfinished = -2;
  std::u32string codes;
  while (!utf8.empty()) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(utf8.data());
    ucs4_t code = 0;
    int length = u8_mbtoucr(&code, bytes, utf8.size());
    if (length < 0) {
      // One mark stands for the longest start of a character, as Unicode recommends.
      length = 1;
      while (length < std::ssize(utf8) && u8_mbtoucr(&code, bytes, length + 1) == unfinished) {
        ++length;
      }
      code = U'\uFFFD';
    }
    codes += static_cast<char32_t>(code);
    utf8.remove_prefix(length);
  }
  return codes;
}

std::string to_utf8(std::u32string_view codes) {
  std::string text;
  for (const char32_t code : codes) {
    std::array<uint8_t, 4> bytes{};
    const int length = u8_uctomb(bytes.data(), code, 4);
    text.append(bytes.begin(), bytes.begin() + std::max(length, 0));
  }
  return text;
}

bool is_space(char32_t code) { return uc_is_property_white_space(code); }

}  // namespace encore::io::detail
