#pragma once

#include <functional>
#include <string_view>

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
/// SentencePiece's compiled table of replacements, its `precompiled_charsmap`.
Normalizer character_map(std::string_view compiled);

}  // namespace normalizers
}  // namespace encore::io::detail
