#pragma once

#include <cstdint>
#include <string_view>

namespace encore::io {

/// Add these up over a corpus before taking the rate.
struct WordErrors {
  int64_t errors = 0;  ///< substitutions, deletions and insertions
  int64_t words = 0;   ///< in the reference

  /// The word error rate, a fraction. Without reference words it is the number of insertions.
  double rate() const;
  WordErrors& operator+=(const WordErrors& other);
};

/// The word edit distance of two UTF-8 texts, split on white space. Letter case and the way that
/// accents are composed are ignored; punctuation is not.
WordErrors count_word_errors(std::string_view reference, std::string_view hypothesis);
/// The same for characters, which `words` then counts. The space between two words is one.
WordErrors count_character_errors(std::string_view reference, std::string_view hypothesis);

}  // namespace encore::io
