#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <encore/nn/models/model.h>

namespace encore::io {
namespace detail {
struct TokenizerParts;
}

/// Where a token came from.
struct TokenSource {
  /// 0 for the text, 1 for its pair, and -1 for a token put around them, such as `[CLS]`.
  int text = -1;
  /// Which word of that text, as the tokenizer splits it or as `encode_words` was given it.
  int64_t word = -1;
  /// Its characters in that text or given word. They count code points, as Python's indices do.
  int64_t begin = 0, end = 0;

  bool operator==(const TokenSource&) const = default;
};

/// One row for a model. The vectors have an element for each token.
struct Encoding {
  std::vector<int64_t> ids;
  std::vector<int64_t> token_types;
  std::vector<TokenSource> sources;
  /// The tokens that `max_length` cut off.
  int64_t dropped = 0;
};

struct EncodeOptions {
  /// Whether to put `[CLS]`, `[SEP]` or `</s>` around the texts.
  bool special_tokens = true;
  /// The most tokens in the row, special ones included. Of a pair, the longer text is cut first.
  std::optional<int64_t> max_length{};
  /// Whether the first row that a tokenizer cuts gives a warning.
  bool warn = true;
};

struct DecodeOptions {
  /// Whether to keep the text of `[CLS]`, `<pad>`, `<unk>` and the like.
  bool special_tokens = true;
};

/// None where the tokenizer has no such token.
struct SpecialIds {
  std::optional<int64_t> pad, unknown, bos, eos, cls, sep, mask;
};

/// Text to token ids and back, as transformers' `AutoTokenizer` does it for encore's models. Copies
/// share their tables, and several threads may use one at once. Text must be UTF-8.
class Tokenizer {
 public:
  /// Reads `tokenizer.json`, or else `vocab.txt`, a SentencePiece model, or `vocab.json` with
  /// `merges.txt`. An adapter without them has its base model's. For a hub name, see
  /// `resolve_model`.
  explicit Tokenizer(const std::filesystem::path& folder);

  Encoding encode(std::string_view text, const EncodeOptions& options = {}) const;
  Encoding encode_pair(std::string_view text, std::string_view pair,
                       const EncodeOptions& options = {}) const;
  /// A text that is already split into words, as data for taggers is.
  Encoding encode_words(std::span<const std::string> words,
                        const EncodeOptions& options = {}) const;
  /// Rows of at most `max_length` tokens that between them hold all of `text`, each sharing
  /// `overlap` tokens with the row before, or half of its text where that has no more.
  std::vector<Encoding> encode_windows(std::string_view text, int64_t max_length,
                                       int64_t overlap) const;
  /// The same for `pair`, with the whole of `text` in every row: a question and its context.
  std::vector<Encoding> encode_pair_windows(std::string_view text, std::string_view pair,
                                            int64_t max_length, int64_t overlap) const;

  /// The rows' `values`, `lengths` and, if any is not zero, `token_types`, padded at the end and
  /// on the CPU.
  nn::ModelInput batch(std::span<const Encoding> rows) const;

  /// Ids that have no token, as the spare rows of a model's embedding do, give no text.
  std::string decode(std::span<const int64_t> ids, const DecodeOptions& options = {}) const;
  /// The text of tokens that are spelled as `token` gives them.
  std::string join(std::span<const std::string> tokens) const;

  /// A token as the vocabulary spells it, such as `▁the`.
  std::optional<std::string> token(int64_t id) const;
  std::optional<int64_t> id(std::string_view token) const;
  /// One more than the largest id.
  int64_t size() const;
  const SpecialIds& special_ids() const;
  /// WordPiece's `##`, on the tokens that do not start a word. Empty for the other kinds.
  const std::string& continuation_prefix() const;
  /// The longest row that the tokenizer's files say the model takes. `encode` does not apply it.
  std::optional<int64_t> model_max_length() const;
  /// transformers' class for it, such as `BertTokenizer`.
  const std::string& class_name() const;
  /// The tokenizer's files in its folder. Copied to another, they give the same tokenizer there.
  const std::vector<std::filesystem::path>& files() const;

 private:
  std::shared_ptr<const detail::TokenizerParts> parts_;
};

/// The part of a UTF-8 text from code point `begin` up to `end`, as in Python's `text[begin:end]`.
std::string_view characters(std::string_view text, int64_t begin, int64_t end);

}  // namespace encore::io
