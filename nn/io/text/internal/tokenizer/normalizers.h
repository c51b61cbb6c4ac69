#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include <encore/nn/io/text/internal/tokenizer/letters.h>
#include <encore/nn/io/text/internal/tokenizer/pattern.h>

namespace encore::io::detail {

/// Rewrites a text before it is split into words.
using Normalizer = std::function<Letters(const Letters&)>;

namespace normalizers {

Normalizer lower_case();
/// NFC, NFD, NFKC or NFKD.
Normalizer unicode_form(bool compatible, bool composed);
Normalizer replace(const Pattern& pattern, std::string_view content);
Normalizer strip(bool left, bool right);
Normalizer prepend(std::string_view prefix);
/// Drops every combining mark.
Normalizer strip_marks();
/// Drops control characters, and makes plain spaces of line ends and invisible separators.
Normalizer nmt();

struct BertRules {
  /// Drop control characters, and make every kind of white space a plain one.
  bool cleans = true;
  /// Put spaces around each CJK ideograph, so that it is a word.
  bool isolates_ideographs = true;
  bool lower_case = true;
  /// By default, as `lower_case`.
  std::optional<bool> strips_accents{};
};
std::vector<Normalizer> bert(const BertRules& rules);

/// SentencePiece's compiled table of replacements, its `precompiled_charsmap`.
Normalizer character_map(std::string_view compiled);

}  // namespace normalizers
}  // namespace encore::io::detail
