#pragma once

#include <filesystem>
#include <string_view>

/// What downloads, clones and copies leave in place of a file. Each error has the remedy.
namespace encore::internal {

/// Fails for a link that leads nowhere.
void check_link(const std::filesystem::path& path);
/// Fails if `content`, or its start, is a Git LFS pointer, a web page or a server's refusal.
void check_content(const std::filesystem::path& path, std::string_view content);
/// Both, for a file that has not been read; and it must not be empty. Other faults, and pipes, are
/// left to its reader.
void check_download(const std::filesystem::path& path);

}  // namespace encore::internal
