#pragma once

#include <filesystem>
#include <functional>
#include <iosfwd>
#include <string>
#include <string_view>

namespace encore::internal {

/// Opens a file for binary reading. The error names the file and the cause.
std::ifstream open_file(const std::filesystem::path& path);
/// The user's own data, of any size.
std::string read_file(const std::filesystem::path& path);
/// A config, tokenizer or index, of at most `limits::header_bytes`.
std::string read_model_file(const std::filesystem::path& path);

/// Text from a file, made short and harmless enough to show on a terminal.
std::string printable(std::string_view text);

/// With its parents, unless it is there.
void make_folder(const std::filesystem::path& folder);

/// Lets `write` fill a temporary file, which then replaces `path`. If anything fails, what was at
/// `path` is still there.
void write_file(const std::filesystem::path& path, const std::function<void(std::ostream&)>& write);

}  // namespace encore::internal
