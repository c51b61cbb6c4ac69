#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include <encore/nn/io/text/internal/tokenizer/letters.h>

namespace encore::io::detail {

/// Splits a text into words, which no token crosses, and spells them as the vocabulary does.
using Splitter = std::function<void(Letters text, std::vector<Letters>& words)>;
/// Undoes that spelling.
using Joiner = std::function<std::string(std::span<const std::string> tokens)>;

/// SentencePiece's way to write a space: as a mark at the start of the next word.
struct SpaceMark {
  /// Which stretches of text get a mark though no space precedes them.
  enum class Prefix { always, first, never };

  char32_t mark = U'\u2581';
  Prefix prefix = Prefix::always;
  bool splits = true;
};

namespace splitters {

Splitter at_spaces();
Splitter around_punctuation();
Splitter space_marks(SpaceMark style);
/// GPT-2's: words by its regular expression, with each byte written as a printable letter.
Splitter bytes(bool add_prefix_space, bool splits);

}  // namespace splitters

namespace joiners {

Joiner space_marks(SpaceMark style);
Joiner bytes();
Joiner with_spaces();
/// With spaces, but for the tokens that start with `prefix`. With `tidies`, also none before
/// punctuation or an English contraction that is one token.
Joiner word_pieces(std::string prefix, bool tidies);

}  // namespace joiners
}  // namespace encore::io::detail
