#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <encore/nn/io/text/internal/tokenizer/vocabulary.h>

namespace encore::io::detail {

/// A token, and its letters in a word.
struct Piece {
  int64_t id;
  size_t begin, end;
};

/// Cuts a word into tokens, in time near to linear in its length.
using Segmenter = std::function<std::vector<Piece>(std::u32string_view word)>;

namespace segmenters {

/// The cut with the greatest sum of `scores`, which go by id. A run of letters that have no token
/// is one `unknown` or, with `byte_fallback`, the tokens such as `<0xE2>` of its bytes.
Segmenter unigram(const Vocabulary& vocabulary, std::vector<double> scores, int64_t unknown,
                  bool byte_fallback);

struct WordPieceRules {
  /// Marks the tokens that do not start a word.
  std::string prefix = "##";
  /// In letters. A longer word is unknown.
  int64_t longest_word = 100;
};

/// The longest token at each place. A word with any part that has no token is one `unknown`.
Segmenter word_pieces(const Vocabulary& vocabulary, const std::string& unknown,
                      const WordPieceRules& rules);

using Merges = std::vector<std::pair<std::string, std::string>>;

/// What becomes of a letter that has no token: its bytes' tokens, or else `id`, or else nothing.
struct UnknownLetters {
  std::optional<int64_t> id{};
  /// Whether a run of them is one `id`.
  bool fused = false;
  bool as_bytes = false;
};

/// Joins neighbours, earlier `merges` first.
Segmenter byte_pairs(const Vocabulary& vocabulary, const Merges& merges,
                     const UnknownLetters& unknown);

}  // namespace segmenters
}  // namespace encore::io::detail
