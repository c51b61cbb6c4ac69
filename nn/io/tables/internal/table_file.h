#pragma once

#include <filesystem>
#include <string>

namespace encore::io::detail {

/// A file in UTF-8, UTF-16 or (with a warning) Windows-1252, as UTF-8 without a byte-order mark
/// and with `\n` for every kind of line end.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace encore::io::detail
