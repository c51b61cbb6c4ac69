#pragma once

#include <filesystem>
#include <string>

namespace encore::io::detail {

/// A file as UTF-8, without a byte-order mark and with `\n` for every kind of line end. A file that
/// starts with such a mark is in the encoding that the mark names. Any other is in `encoding`, by
/// iconv's name for it, or if that is empty in UTF-8, UTF-16 or (with a warning) Windows-1252.
std::string read_text_file(const std::filesystem::path& path, const std::string& encoding);

}  // namespace encore::io::detail
