#include <unistr.h>

#include <algorithm>

#include <encore/core/error.h>
#include <encore/nn/io/text/internal/tokenizer/parts.h>
#include <encore/nn/io/text/internal/tokens.h>
#include <encore/nn/io/text/tokenizer.h>

namespace encore::io {
namespace {

using detail::Slot;
using detail::Token;
using detail::TokenizerParts;
/// The tokens of a text, and those of its pair if it has one.
using Texts = std::vector<std::span<const Token>>;

std::vector<Token> tokenize(const TokenizerParts& parts, std::string_view text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  if (const uint8_t* bad = text.empty() ? nullptr : u8_check(bytes, text.size())) {
    fail("byte ", bad - bytes + 1, " of the text is not UTF-8: convert the text to UTF-8");
  }
  try {
    return parts.tokenize(text);
  } catch (const Error& error) {
    fail("the tokenizer in ", parts.folder.string(), " cannot take this text: ", error.what(),
         "; shorten the text, or use another model");
  }
}

const std::vector<Slot>& slots_for(const TokenizerParts& parts, const Texts& texts) {
  return texts.size() == 1 ? parts.single : parts.pair;
}

int64_t special_count(const TokenizerParts& parts, const Texts& texts) {
  return std::ranges::count(slots_for(parts, texts), -1, &Slot::text);
}

Encoding lay_out(const TokenizerParts& parts, const Texts& texts, bool special_tokens) {
  Encoding row;
  for (const Slot& slot : slots_for(parts, texts)) {
    const auto add = [&](Token token) {
      token.source.text = slot.text;
      row.ids.push_back(token.id);
      row.token_types.push_back(slot.type);
      row.sources.push_back(token.source);
    };
    if (slot.text < 0 && special_tokens) add({slot.id, {}});
    if (slot.text >= 0 && slot.text < std::ssize(texts))
      std::ranges::for_each(texts[slot.text], add);
  }
  return row;
}

/// Cuts the longer text until both are as long, and then both. Returns the tokens cut off.
int64_t cut(Texts& texts, int64_t room, bool from_left) {
  int64_t dropped = 0;
  const auto keep = [&](std::span<const Token>& text, int64_t most) {
    const int64_t kept = std::min(std::ssize(text), most);
    dropped += std::ssize(text) - kept;
    text = from_left ? text.last(kept) : text.first(kept);
    return kept;
  };
  if (texts.size() == 1) {
    keep(texts[0], room);
  } else {
    const size_t shorter = texts[0].size() > texts[1].size() ? 1 : 0;
    keep(texts[1 - shorter], room - keep(texts[shorter], room / 2));
  }
  return dropped;
}

Encoding make_row(const TokenizerParts& parts, Texts texts, const EncodeOptions& options) {
  if (!options.max_length) return lay_out(parts, texts, options.special_tokens);
  const int64_t special = options.special_tokens ? special_count(parts, texts) : 0;
  if (*options.max_length <= special) {
    fail("a maximum length of ", *options.max_length, " leaves no room for text beside ", special,
         " special tokens: raise it");
  }
  const int64_t dropped = cut(texts, *options.max_length - special, parts.cuts_from_left);
  if (dropped > 0 && options.warn && !parts.has_warned.exchange(true)) {
    warn(message("a text of ", *options.max_length + dropped, " tokens is truncated to ",
                 *options.max_length, ", as other long texts will be"));
  }
  Encoding row = lay_out(parts, texts, options.special_tokens);
  row.dropped = dropped;
  return row;
}

/// The windows move over the last of `texts`.
std::vector<Encoding> make_windows(const TokenizerParts& parts, Texts texts, int64_t max_length,
                                   int64_t overlap) {
  if (overlap < 0) fail("the overlap of windows must not be negative, but is ", overlap);
  const std::span<const Token> whole = texts.back();
  const int64_t fixed = special_count(parts, texts) + (texts.size() > 1 ? std::ssize(texts[0]) : 0);
  if (max_length <= fixed) {
    fail("a maximum length of ", max_length, " leaves no room beside the ", fixed,
         " tokens that every window holds: raise it",
         texts.size() > 1 ? ", or shorten the first text" : "");
  }
  const int64_t room = max_length - fixed;
  const int64_t step = room - (overlap < room ? overlap : room / 2);
  std::vector<Encoding> rows;
  for (int64_t begin = 0;; begin += step) {
    const int64_t left = std::ssize(whole) - begin;
    texts.back() = whole.subspan(begin, std::min(room, left));
    rows.push_back(lay_out(parts, texts, true));
    if (left <= room) return rows;
  }
}

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& folder) {
  auto parts = std::make_shared<TokenizerParts>();
  detail::read_tokenizer(folder, *parts);
  parts_ = std::move(parts);
}

Encoding Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  return make_row(*parts_, {tokenize(*parts_, text)}, options);
}

Encoding Tokenizer::encode_pair(std::string_view text, std::string_view pair,
                                const EncodeOptions& options) const {
  return make_row(*parts_, {tokenize(*parts_, text), tokenize(*parts_, pair)}, options);
}

Encoding Tokenizer::encode_words(std::span<const std::string> words,
                                 const EncodeOptions& options) const {
  std::vector<Token> tokens;
  for (int64_t word = 0; word < std::ssize(words); ++word) {
    for (Token token : tokenize(*parts_, words[word])) {
      token.source.word = word;
      tokens.push_back(token);
    }
  }
  return make_row(*parts_, {tokens}, options);
}

std::vector<Encoding> Tokenizer::encode_windows(std::string_view text, int64_t max_length,
                                                int64_t overlap) const {
  return make_windows(*parts_, {tokenize(*parts_, text)}, max_length, overlap);
}

std::vector<Encoding> Tokenizer::encode_pair_windows(std::string_view text, std::string_view pair,
                                                     int64_t max_length, int64_t overlap) const {
  return make_windows(*parts_, {tokenize(*parts_, text), tokenize(*parts_, pair)}, max_length,
                      overlap);
}

nn::ModelInput Tokenizer::batch(std::span<const Encoding> rows) const {
  if (rows.empty()) fail("a batch needs at least one row");
  nn::ModelInput input;
  for (const Encoding& row : rows) input.lengths.push_back(std::ssize(row.ids));
  const int64_t longest = std::ranges::max(input.lengths);
  std::vector<int64_t> ids, types;
  for (const Encoding& row : rows) {
    const size_t end = ids.size() + longest;
    ids.insert(ids.end(), row.ids.begin(), row.ids.end());
    ids.resize(end, parts_->special_ids.pad.value_or(0));
    types.insert(types.end(), row.token_types.begin(), row.token_types.end());
    types.resize(end, 0);
  }
  const Shape shape{std::ssize(rows), longest};
  input.values = tensor(ids, shape, cpu());
  if (parts_->gives_token_types && std::ranges::count(types, 0) < std::ssize(types))
    input.token_types = tensor(types, shape, cpu());
  return input;
}

std::string Tokenizer::decode(std::span<const int64_t> ids, const DecodeOptions& options) const {
  std::vector<std::string> tokens;
  for (const int64_t id : ids) {
    const auto added = parts_->added.find(id);
    if (!options.special_tokens && added != parts_->added.end() && added->second.special) continue;
    if (auto token = parts_->spelling(id)) tokens.push_back(std::move(*token));
  }
  return parts_->cleans_up_spaces ? detail::clean_up_spaces(join(tokens)) : join(tokens);
}

std::string Tokenizer::join(std::span<const std::string> tokens) const {
  return parts_->joiner(tokens);
}

std::optional<std::string> Tokenizer::token(int64_t id) const {
  return parts_->vocabulary.token(id);
}

std::optional<int64_t> Tokenizer::id(std::string_view token) const {
  return parts_->vocabulary.id(std::string(token));
}

int64_t Tokenizer::size() const { return parts_->vocabulary.size(); }

const SpecialIds& Tokenizer::special_ids() const { return parts_->special_ids; }

const std::string& Tokenizer::continuation_prefix() const { return parts_->continuation_prefix; }

std::optional<int64_t> Tokenizer::model_max_length() const { return parts_->model_max_length; }

const std::string& Tokenizer::class_name() const { return parts_->class_name; }

const std::vector<std::filesystem::path>& Tokenizer::files() const { return parts_->files; }

std::string_view characters(std::string_view text, int64_t begin, int64_t end) {
  const auto skip = [&](size_t at, int64_t count) {
    for (; count > 0 && at < text.size(); --count) {
      do ++at;
      while (at < text.size() && (text[at] & 0xC0) == 0x80);
    }
    return at;
  };
  const size_t first = skip(0, begin);
  return text.substr(first, skip(first, end - begin) - first);
}

}  // namespace encore::io
