#define PCRE2_CODE_UNIT_WIDTH 32
#include <pcre2.h>

#include <array>

#include <encore/core/error.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/internal/limits.h>
#include <encore/nn/io/text/internal/tokenizer/letters.h>
#include <encore/nn/io/text/internal/tokenizer/pattern.h>

namespace encore::io::detail {
namespace {

PCRE2_SPTR units(std::u32string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  const int length = pcre2_get_error_message(error, text.data(), text.size());
  return to_utf8(std::u32string(text.begin(), text.begin() + std::max(length, 0)));
}

/// The expressions are written for Oniguruma, whose `\s` is Unicode's white space. PCRE2's also
/// takes U+180E.
std::u32string with_unicode_spaces(std::u32string_view expression) {
  const std::u32string spaces = UR"(\t-\r\x{85}\p{Z})";
  std::u32string result;
  bool in_class = false;
  while (!expression.empty()) {
    const std::u32string_view item = expression.substr(0, expression[0] == '\\' ? 2 : 1);
    if (item == U"[" || item == U"]") in_class = item == U"[";
    if (item == U"\\s") {
      result += in_class ? spaces : U"[" + spaces + U"]";
    } else if (item == U"\\S" && !in_class) {
      result += U"[^" + spaces + U"]";
    } else {
      result += item;
    }
    expression.remove_prefix(item.size());
  }
  return result;
}

}  // namespace

Pattern Pattern::regex(std::string_view expression) {
  return {with_unicode_spaces(to_codes(expression)), false};
}

Pattern Pattern::literal(std::string_view text) { return {to_codes(text), true}; }

Pattern::Pattern(std::u32string_view expression, bool is_literal) {
  const uint32_t syntax = is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE;
  int error = 0;
  PCRE2_SIZE place = 0;
  code_.reset(pcre2_compile(units(expression), expression.size(), PCRE2_UTF | syntax, &error,
                            &place, nullptr),
              pcre2_code_free);
  if (!code_) {
    fail("the regular expression ", internal::printable(to_utf8(expression)),
         " is wrong: ", describe(error));
  }
}

std::vector<Range> Pattern::find_all(std::u32string_view text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!match || !context) throw std::bad_alloc();
  pcre2_set_heap_limit(context.get(), internal::limits::regex_bytes >> 10);
  std::vector<Range> found;
  for (size_t at = 0; at < text.size(); at = found.back().end) {
    // Checking the whole text again for each match would take quadratic time.
    const int status = pcre2_match(code_.get(), units(text), text.size(), at,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), context.get());
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) fail("its regular expression failed (", describe(status), ")");
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match.get());
    found.push_back({ends[0], ends[1]});
  }
  return found;
}

}  // namespace encore::io::detail
