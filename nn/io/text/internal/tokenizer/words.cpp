#include <unictype.h>

#include <algorithm>
#include <array>
#include <utility>

#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/text/internal/tokenizer/pattern.h>
#include <encore/nn/io/text/internal/tokenizer/words.h>
#include <encore/nn/io/text/internal/tokens.h>

namespace encore::io::detail {
namespace {

/// Printable bytes stand for themselves, and the others for U+0100 onwards.
constexpr std::array<char32_t, 256> byte_letters = [] {
  std::array<char32_t, 256> letters{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < letters.size(); ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    letters[byte] = printable ? byte : spare++;
  }
  return letters;
}();

void add_word(const Letters& text, size_t begin, size_t end, std::vector<Letters>& words) {
  if (begin < end) words.push_back(text.slice(begin, end));
}

Splitter at_each(bool (*is_separator)(char32_t), bool keeps_it) {
  return [=](const Letters& text, std::vector<Letters>& words) {
    size_t begin = 0;
    for (size_t at = 0; at < text.size(); ++at) {
      if (!is_separator(text.codes[at])) continue;
      add_word(text, begin, at, words);
      if (keeps_it) add_word(text, at, at + 1, words);
      begin = at + 1;
    }
    add_word(text, begin, text.size(), words);
  };
}

/// ASCII's symbols, such as `$` and `+`, count too.
bool is_punctuation(char32_t code) {
  return code < 0x80 ? uc_is_punct(code) : uc_is_general_category(code, UC_PUNCTUATION);
}

/// A token with other letters, as an added one may have, is its own text.
std::string bytes_of(const std::string& token) {
  std::string bytes;
  for (const char32_t code : to_codes(token)) {
    const auto byte = std::ranges::find(byte_letters, code) - byte_letters.begin();
    if (byte == std::ssize(byte_letters)) return token;
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace

Splitter splitters::at_spaces() { return at_each(is_space, false); }

Splitter splitters::around_punctuation() { return at_each(is_punctuation, true); }

Splitter splitters::space_marks(SpaceMark style) {
  return [style](Letters text, std::vector<Letters>& words) {
    std::ranges::replace(text.codes, U' ', style.mark);
    const bool wants_mark = style.prefix == SpaceMark::Prefix::always ||
                            (style.prefix == SpaceMark::Prefix::first && text.origins[0] == 0);
    if (wants_mark && text.codes[0] != style.mark) text.prepend({&style.mark, 1});
    for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      end = style.splits ? std::min(text.codes.find(style.mark, begin + 1), text.size())
                         : text.size();
      add_word(text, begin, end, words);
    }
  };
}

Splitter splitters::bytes(bool add_prefix_space, bool splits) {
  // Every letter is in some match.
  const Pattern word = Pattern::regex(
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
  return [=](Letters text, std::vector<Letters>& words) {
    if (add_prefix_space && text.codes[0] != ' ') text.prepend(U" ");
    for (const Range range :
         splits ? word.find_all(text.codes) : std::vector{Range{0, text.size()}}) {
      Letters& spelled = words.emplace_back();
      for (size_t at = range.begin; at < range.end; ++at) {
        for (const unsigned char byte : to_utf8({&text.codes[at], 1})) {
          spelled.append({&byte_letters[byte], 1}, text.origins[at]);
        }
      }
    }
  };
}

Joiner joiners::space_marks(SpaceMark style) {
  return [style](std::span<const std::string> tokens) {
    std::u32string text;
    for (size_t i = 0; i < tokens.size(); ++i) {
      for (const char32_t code : to_codes(tokens[i])) {
        if (code != style.mark) {
          text += code;
        } else if (i > 0 || style.prefix == SpaceMark::Prefix::never) {
          text += U' ';
        }
      }
    }
    return to_utf8(text);
  };
}

Joiner joiners::bytes() {
  return [](std::span<const std::string> tokens) {
    std::string text;
    for (const std::string& token : tokens) text += bytes_of(token);
    return to_utf8(to_codes(text));
  };
}

Joiner joiners::word_pieces(std::string prefix, bool tidies) {
  return [prefix = std::move(prefix), tidies](std::span<const std::string> tokens) {
    std::string text;
    for (size_t i = 0; i < tokens.size(); ++i) {
      std::string token = tokens[i];
      if (i > 0)
        token.starts_with(prefix) ? token.erase(0, prefix.size()) : token.insert(0, 1, ' ');
      text += tidies ? replace_all(clean_up_spaces(token), " do not", " don't") : token;
    }
    return text;
  };
}

Joiner joiners::with_spaces() {
  return [](std::span<const std::string> tokens) {
    std::string text;
    for (size_t i = 0; i < tokens.size(); ++i) text.append(i > 0 ? " " : "").append(tokens[i]);
    return text;
  };
}

}  // namespace encore::io::detail
