#include <unicase.h>
#include <unictype.h>
#include <unigbrk.h>
#include <uninorm.h>
#include <unistr.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <memory>

#include <encore/nn/io/internal/text.h>

namespace encore::io::detail {
namespace {

const uint8_t* bytes(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

bool is_ascii(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](unsigned char c) { return c < 0x80; });
}

bool is_white(ucs4_t letter) {
  return uc_is_property_white_space(letter) || (letter >= 0x1C && letter <= 0x1F);
}

/// Removes the first word from `text`, with the space before it, and returns it.
std::string_view take_word(std::string_view& text) {
  size_t start = 0;
  size_t end = 0;
  while (end < text.size()) {
    ucs4_t letter = 0;
    const int length = u8_mbtouc(&letter, bytes(text) + end, text.size() - end);
    if (is_white(letter)) {
      if (end > start) break;
      start += length;
    }
    end += length;
  }
  const std::string_view word = text.substr(start, end - start);
  text.remove_prefix(end);
  return word;
}

std::string map_case(std::string_view text, decltype(&u8_tolower) map, uninorm_t form) {
  if (text.empty()) return {};
  size_t length = 0;
  const std::unique_ptr<uint8_t, void (*)(void*)> result(
      map(bytes(text), text.size(), nullptr, form, nullptr, &length), std::free);
  if (!result) throw std::bad_alloc();
  return {reinterpret_cast<const char*>(result.get()), length};
}

std::string in_form(std::string_view text, uninorm_t wanted) {
  const auto normalize = [](const uint8_t* from, size_t size, const char*, uninorm_t form,
                            uint8_t* to,
                            size_t* length) { return u8_normalize(form, from, size, to, length); };
  return is_ascii(text) ? std::string(text) : map_case(text, normalize, wanted);
}

}  // namespace

std::string_view strip(std::string_view text) {
  ucs4_t letter = 0;
  while (!text.empty()) {
    const int length = u8_mbtouc(&letter, bytes(text), text.size());
    if (!is_white(letter)) break;
    text.remove_prefix(length);
  }
  while (!text.empty()) {
    const uint8_t* last = u8_prev(&letter, bytes(text) + text.size(), bytes(text));
    if (last == nullptr || !is_white(letter)) break;
    text = text.substr(0, last - bytes(text));
  }
  return text;
}

std::vector<std::string_view> split_words(std::string_view text) {
  std::vector<std::string_view> words;
  for (auto word = take_word(text); !word.empty(); word = take_word(text)) words.push_back(word);
  return words;
}

std::string tidied(std::string_view text) {
  const std::string visible = replace_all(composed(text), "\u200B", "");
  std::string result;
  for (const std::string_view word : split_words(visible))
    result.append(result.empty() ? "" : " ").append(word);
  return result;
}

std::string lower_case(std::string_view text) { return map_case(text, u8_tolower, nullptr); }

std::string upper_case(std::string_view text) { return map_case(text, u8_toupper, nullptr); }

std::string composed(std::string_view text) { return in_form(text, UNINORM_NFC); }

std::string decomposed(std::string_view text) { return in_form(text, UNINORM_NFD); }

std::vector<std::string_view> split_graphemes(std::string_view text) {
  std::string starts(text.size(), 0);
  u8_grapheme_breaks(bytes(text), text.size(), starts.data());
  std::vector<std::string_view> graphemes;
  for (size_t at = 0; at < text.size(); at += graphemes.back().size())
    graphemes.push_back(text.substr(at, starts.find_first_not_of('\0', at + 1) - at));
  return graphemes;
}

std::vector<std::string_view> split_letters(std::string_view text) {
  std::vector<std::string_view> letters;
  for (ucs4_t letter = 0; !text.empty(); text.remove_prefix(letters.back().size())) {
    letters.push_back(text.substr(0, u8_mbtouc(&letter, bytes(text), text.size())));
  }
  return letters;
}

std::string fold_case(std::string_view text) {
  if (!is_ascii(text)) return map_case(text, u8_casefold, UNINORM_NFC);
  std::string folded(text);  // this runs for every key of every row of JSON Lines
  for (char& c : folded) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return folded;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  result.reserve(text.size());
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  result.append(text);
  return result;
}

std::optional<int64_t> parse_count(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 0) return std::nullopt;
  return value;
}

}  // namespace encore::io::detail
