#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// UTF-8 text. Nothing here depends on the process's locale.
namespace encore::io::detail {

/// As Python's `str.strip`, `str.split` and `str.lower`.
std::string_view strip(std::string_view text);
std::vector<std::string_view> split_words(std::string_view text);
std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);
/// NFC.
std::string composed(std::string_view text);
/// NFD.
std::string decomposed(std::string_view text);
/// Each character as a reader sees it: a letter with its accents.
std::vector<std::string_view> split_graphemes(std::string_view text);
/// Each code point's bytes.
std::vector<std::string_view> split_letters(std::string_view text);

/// As it looks: NFC, without zero-width spaces, and with one plain space between its words.
std::string tidied(std::string_view text);
/// Equal for texts that differ only in letter case or in how accents are composed.
std::string fold_case(std::string_view text);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// The value of a text that is all decimal digits.
std::optional<int64_t> parse_count(std::string_view text);

}  // namespace encore::io::detail
