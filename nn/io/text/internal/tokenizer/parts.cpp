#include <unictype.h>

#include <algorithm>
#include <utility>

#include <encore/nn/io/text/internal/tokenizer/parts.h>

namespace encore::io::detail {
namespace {

/// A stretch of text, which may be an added token. It is never empty.
struct Stretch {
  Letters text;
  std::optional<int64_t> id;
};

bool is_word_letter(char32_t code) {
  return uc_is_property_alphabetic(code) || uc_is_property_join_control(code) ||
         uc_is_general_category_withtable(
             code, UC_CATEGORY_MASK_M | UC_CATEGORY_MASK_Nd | UC_CATEGORY_MASK_Pc);
}

/// Takes the longest added token at the leftmost place, again and again.
std::vector<Stretch> find_added(const TokenizerParts& parts, const Trie& tokens,
                                const Letters& text) {
  const std::u32string_view codes = text.codes;
  std::vector<Stretch> stretches;
  size_t done = 0;
  for (size_t at = 0; at < codes.size();) {
    std::optional<int64_t> id;
    size_t begin = at, end = at + 1;
    tokens.for_each_prefix(codes.substr(at), [&](int64_t found, size_t length) {
      id = found;
      end = begin + length;
    });
    at = end;
    if (!id || end <= done) continue;
    const AddedToken& token = parts.added.at(*id);
    const bool inside_word = (begin > 0 && is_word_letter(codes[begin - 1])) ||
                             (end < codes.size() && is_word_letter(codes[end]));
    if ((token.single_word && inside_word) || (token.special && parts.splits_special_tokens)) {
      continue;
    }
    while (token.lstrip && begin > done && is_space(codes[begin - 1])) --begin;
    while (token.rstrip && end < codes.size() && is_space(codes[end])) ++end;
    if (done < begin) stretches.push_back({text.slice(done, begin), std::nullopt});
    stretches.push_back({text.slice(begin, end), id});
    done = end;
  }
  if (done < codes.size()) stretches.push_back({text.slice(done, codes.size()), std::nullopt});
  return stretches;
}

Letters normalize(const TokenizerParts& parts, Letters text) {
  for (const Normalizer& normalizer : parts.normalizers) text = normalizer(text);
  return text;
}

std::vector<Letters> split(const TokenizerParts& parts, const Letters& text) {
  std::vector<Letters> words{text};
  for (const Splitter& splitter : parts.splitters) {
    for (Letters& word : std::exchange(words, {})) splitter(std::move(word), words);
    size_t size = 0;
    for (const Letters& word : words) size += word.size();
    check_growth(text, size);
  }
  return words;
}

/// `spelt` is the token as it was found, in which byte-level spelling writes a space as U+0120.
void trim(TokenSource& source, std::u32string_view spelt, bool may_keep_a_space) {
  const auto is_blank = [](char32_t code) { return code == U'\u0120' || is_space(code); };
  int64_t leading = std::ranges::find_if_not(spelt, is_blank) - spelt.begin();
  const int64_t trailing =
      std::find_if_not(spelt.rbegin(), spelt.rend(), is_blank) - spelt.rbegin();
  if (may_keep_a_space && leading == 1) leading = 0;
  source.begin = std::min(source.begin + leading, source.end);
  if (source.end >= trailing) source.end = std::max(source.end - trailing, source.begin);
}

}  // namespace

void TokenizerParts::set_templates(int64_t first, int64_t separator, PairLayout layout) {
  const int64_t type = layout == PairLayout::typed ? 1 : 0;
  pair = single = {{.id = first}, {.text = 0}, {.id = separator}};
  if (layout == PairLayout::two_separators) pair.push_back({.id = separator});
  pair.insert(pair.end(), {{.text = 1, .type = type}, {.id = separator, .type = type}});
}

void TokenizerParts::add_tokens(std::span<const AddedToken> tokens) {
  for (AddedToken token : tokens) {
    if (token.content.empty()) continue;
    const int64_t id = vocabulary.id(token.content).value_or(vocabulary.size());
    vocabulary.add(token.content, id);
    token.special = token.special || (added.contains(id) && added[id].special);
    added[id] = std::move(token);
  }
  for (const auto& [id, token] : added) {
    (token.normalized ? added_normalized : added_as_typed).add(to_codes(*spelling(id)), id);
  }
}

std::vector<Token> TokenizerParts::tokenize(std::string_view utf8) const {
  std::vector<Token> tokens;
  int64_t words = 0;
  const auto add_word = [&](const Letters& word, const std::vector<Piece>& pieces) {
    for (const auto [id, begin, end] : pieces) {
      tokens.push_back({id, {0, words, word.origins[begin], word.origins[end - 1] + 1}});
      if (!trims_offsets) continue;
      TokenSource& source = tokens.back().source;
      trim(source, std::u32string_view(word.codes).substr(begin, end - begin),
           adds_first_space && (tokens.size() == 1 || source.begin == 0));
    }
    ++words;
  };
  for (Stretch& typed : find_added(*this, added_as_typed, Letters(utf8))) {
    if (typed.id) {
      add_word(typed.text, {{*typed.id, 0, typed.text.size()}});
      continue;
    }
    const Letters normalized = normalize(*this, std::move(typed.text));
    for (const Stretch& rest : find_added(*this, added_normalized, normalized)) {
      if (rest.id) {
        add_word(rest.text, {{*rest.id, 0, rest.text.size()}});
        continue;
      }
      for (const Letters& word : split(*this, rest.text)) {
        add_word(word, segmenter(word.codes));
      }
    }
  }
  return tokens;
}

std::optional<std::string> TokenizerParts::spelling(int64_t id) const {
  const auto found = added.find(id);
  if (found == added.end() || !found->second.normalized) return vocabulary.token(id);
  return to_utf8(normalize(*this, Letters(found->second.content)).codes);
}

}  // namespace encore::io::detail
