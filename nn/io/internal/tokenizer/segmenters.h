#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <encore/nn/io/internal/tokenizer/vocabulary.h>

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

using Merges = std::vector<std::pair<std::string, std::string>>;

/// Joins neighbours, earlier `merges` first. A letter that has no token is `unknown`, if there is
/// one, and is otherwise left out.
Segmenter byte_pairs(const Vocabulary& vocabulary, const Merges& merges,
                     std::optional<int64_t> unknown);

}  // namespace segmenters
}  // namespace encore::io::detail
