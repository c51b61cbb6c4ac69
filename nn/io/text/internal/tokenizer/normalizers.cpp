#include <unicase.h>
#include <unictype.h>
#include <unigbrk.h>
#include <uninorm.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <utility>

#include <encore/core/error.h>
#include <encore/nn/io/text/internal/tokenizer/normalizers.h>

namespace encore::io::detail::normalizers {
namespace {

int accent_class(const Edit& edit) { return uc_combining_class(edit.code); }

/// Letter by letter, because normalising the whole text at once would lose the origins.
std::vector<Edit> decompose(std::u32string_view text, uninorm_t form) {
  std::vector<Edit> edits;
  for (const uint32_t code : text) {
    std::array<uint32_t, UC_DECOMPOSITION_MAX_LENGTH> parts{code};
    size_t count = code < 0x80 ? 1 : parts.size();
    if (count > 1 && !u32_normalize(form, &code, 1, parts.data(), &count)) throw std::bad_alloc();
    for (size_t i = 0; i < count; ++i) edits.push_back({parts[i], i == 0 ? 1U : 0U});
  }
  for (auto run = edits.begin(); run != edits.end();) {
    run = std::find_if(run, edits.end(), accent_class);
    const auto end = std::find_if_not(run, edits.end(), accent_class);
    std::ranges::stable_sort(run, end, {}, accent_class);
    run = end;
  }
  return edits;
}

std::vector<Edit> compose(const std::vector<Edit>& parts) {
  std::vector<Edit> edits;
  std::optional<size_t> base;
  for (const Edit& part : parts) {
    if (base && (*base + 1 == edits.size() || accent_class(edits.back()) < accent_class(part))) {
      if (const char32_t joined = uc_composition(edits[*base].code, part.code)) {
        edits[*base] = {joined, edits[*base].replaces + part.replaces};
        continue;
      }
    }
    if (accent_class(part) == 0) base = edits.size();
    edits.push_back(part);
  }
  return edits;
}

/// The format is a byte count, a double-array trie of that size over UTF-8, and the replacements,
/// each ending in a zero byte.
class CharacterMap {
 public:
  explicit CharacterMap(std::string_view compiled) {
    uint32_t bytes = 0;
    if (compiled.size() >= sizeof bytes) std::memcpy(&bytes, compiled.data(), sizeof bytes);
    if (bytes < sizeof bytes || bytes > compiled.size() - sizeof bytes) {
      fail("the table of character replacements is cut short");
    }
    nodes_.resize(bytes / sizeof bytes);
    std::memcpy(nodes_.data(), compiled.data() + sizeof bytes, nodes_.size() * sizeof bytes);
    replacements_ = compiled.substr(sizeof bytes + bytes);
  }

  /// As the `tokenizers` library applies the table, which is not how SentencePiece does: to each
  /// short grapheme as a whole, and else to its code points.
  Letters operator()(const Letters& text) const {
    constexpr size_t longest_whole = 5;  // bytes
    const std::vector<uint32_t> codes(text.codes.begin(), text.codes.end());
    std::string starts_grapheme(codes.size(), 0);
    u32_grapheme_breaks(codes.data(), codes.size(), starts_grapheme.data());
    std::vector<Edit> edits;
    for (size_t begin = 0, end = 0; begin < codes.size(); begin = end) {
      check_growth(text, edits.size());
      end = std::min(starts_grapheme.find_first_not_of('\0', begin + 1), codes.size());
      const auto grapheme = std::u32string_view(text.codes).substr(begin, end - begin);
      if (to_utf8(grapheme).size() <= longest_whole && replace(grapheme, edits)) continue;
      for (const char32_t& code : grapheme) {
        if (!replace({&code, 1}, edits)) edits.push_back({code, 1});
        check_growth(text, edits.size());
      }
    }
    return rewrite(text, edits);
  }

 private:
  uint32_t node(size_t at) const { return at < nodes_.size() ? nodes_[at] : 0; }
  static uint32_t children(uint32_t node) { return (node >> 10) << ((node & 0x200) >> 6); }

  /// The replacement of the shortest start of `key` that has one.
  std::optional<std::u32string> find(std::u32string_view key) const {
    constexpr uint32_t label = 0x800000FF, has_value = 0x100, value = 0x7FFFFFFF;
    size_t at = children(node(0));
    for (const unsigned char byte : to_utf8(key)) {
      const uint32_t child = node(at ^ byte);
      if (byte == 0 || (child & label) != byte) break;
      at ^= byte ^ children(child);
      if (child & has_value) {
        return to_codes(&replacements_[std::min<size_t>(node(at) & value, replacements_.size())]);
      }
    }
    return std::nullopt;
  }

  bool replace(std::u32string_view old, std::vector<Edit>& edits) const {
    const std::optional<std::u32string> found = find(old);
    if (!found) return false;
    for (size_t i = 0; i < found->size(); ++i) {
      edits.push_back({(*found)[i], i < old.size() ? 1U : 0U});
    }
    if (old.size() > found->size() && !edits.empty()) {
      edits.back().replaces += old.size() - found->size();
    }
    return true;
  }

  std::vector<uint32_t> nodes_;
  std::string replacements_;
};

/// Replaces each letter by what `rule` gives for it, which may be nothing.
Normalizer by_letter(std::u32string (*rule)(char32_t)) {
  return [rule](const Letters& text) {
    Letters result;
    for (size_t at = 0; at < text.size(); ++at)
      result.append(rule(text.codes[at]), text.origins[at]);
    check_growth(text, result.size());
    return result;
  };
}

std::u32string cleaned(char32_t code) {
  constexpr uint32_t controls = UC_CATEGORY_MASK_Cc | UC_CATEGORY_MASK_Cf | UC_CATEGORY_MASK_Co;
  if (code == '\t' || code == '\n' || code == '\r') return U" ";
  if (code == U'\uFFFD' || uc_is_general_category_withtable(code, controls)) return {};
  return {is_space(code) ? U' ' : code};
}

std::u32string isolated_if_ideograph(char32_t code) {
  // The blocks that the `tokenizers` library lists, where Extension E starts 256 places late.
  constexpr std::pair<char32_t, char32_t> blocks[]{
      {0x4E00, 0x9FFF},   {0x3400, 0x4DBF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
      {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  for (const auto& [first, last] : blocks) {
    if (code >= first && code <= last) return {U' ', code, U' '};
  }
  return {code};
}

std::u32string unless_accent(char32_t code) {
  if (uc_is_general_category_withtable(code, UC_CATEGORY_MASK_Mn)) return {};
  return {code};
}

std::u32string unless_mark(char32_t code) {
  if (uc_is_general_category_withtable(code, UC_CATEGORY_MASK_M)) return {};
  return {code};
}

std::u32string cleaned_for_nmt(char32_t code) {
  constexpr std::u32string_view spaces =
      U"\t\n\f\r\u1680\u200B\u200C\u200D\u200E\u200F\u2028\u2029\u2581\uFEFF\uFFFD";
  if (spaces.find(code) != spaces.npos) return U" ";
  if ((code > 0 && code < ' ') || code == 0x7F || code == 0x8F || code == 0x9F) return {};
  return {code};
}

}  // namespace

Normalizer lower_case() {
  return [](const Letters& text) {
    std::vector<Edit> edits;
    for (const char32_t code : text.codes) {
      edits.push_back({uc_tolower(code), 1});
      if (code == U'\u0130') edits.push_back({U'\u0307', 0});  // the one letter that becomes two
    }
    return rewrite(text, edits);
  };
}

Normalizer unicode_form(bool compatible, bool composed) {
  return [=](const Letters& text) {
    const std::vector<Edit> parts = decompose(text.codes, compatible ? UNINORM_NFKD : UNINORM_NFD);
    return rewrite(text, composed ? compose(parts) : parts);
  };
}

Normalizer replace(const Pattern& pattern, std::string_view content) {
  return [pattern, codes = to_codes(content)](const Letters& text) {
    Letters result;
    size_t done = 0;
    for (const Range match : pattern.find_all(text.codes)) {
      result.append(text, done, match.begin);
      result.append(codes, text.origins[match.end - 1]);
      check_growth(text, result.size());
      done = match.end;
    }
    result.append(text, done, text.size());
    return result;
  };
}

Normalizer strip(bool left, bool right) {
  return [=](const Letters& text) {
    size_t begin = 0, end = text.size();
    while (left && begin < end && is_space(text.codes[begin])) ++begin;
    while (right && begin < end && is_space(text.codes[end - 1])) --end;
    return text.slice(begin, end);
  };
}

Normalizer prepend(std::string_view prefix) {
  return [codes = to_codes(prefix)](const Letters& text) {
    Letters result = text;
    result.prepend(codes);
    check_growth(text, result.size());
    return result;
  };
}

Normalizer strip_marks() { return by_letter(unless_mark); }

Normalizer nmt() { return by_letter(cleaned_for_nmt); }

std::vector<Normalizer> bert(const BertRules& rules) {
  std::vector<Normalizer> steps;
  if (rules.cleans) steps.push_back(by_letter(cleaned));
  if (rules.isolates_ideographs) steps.push_back(by_letter(isolated_if_ideograph));
  if (rules.strips_accents.value_or(rules.lower_case))
    steps.insert(steps.end(), {unicode_form(false, false), by_letter(unless_accent)});
  if (rules.lower_case) steps.push_back(lower_case());
  return steps;
}

Normalizer character_map(std::string_view compiled) { return CharacterMap(compiled); }

}  // namespace encore::io::detail::normalizers
