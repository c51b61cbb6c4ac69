#pragma once

#include <filesystem>
#include <functional>
#include <iosfwd>
#include <string>

namespace encore::internal {

/// Opens a file for binary reading. The error names the file and the cause.
std::ifstream open_file(const std::filesystem::path& path);
std::string read_file(const std::filesystem::path& path);

/// Lets `write` fill a temporary file, which then replaces `path`. If anything fails, what was at
/// `path` is still there.
void write_file(const std::filesystem::path& path, const std::function<void(std::ostream&)>& write);

}  // namespace encore::internal
