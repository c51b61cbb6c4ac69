#pragma once

#include <filesystem>
#include <optional>

#include <encore/nn/internal/file_lock.h>

namespace encore::internal {

/// Keeps other runs from a folder for a scope, or throws if one has it. The folder itself is
/// replaced by each save, so the lock is a hidden file beside it. It ends with its process, however
/// that dies.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder);
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  std::filesystem::path path_;
  std::optional<FileLock> lock_;
};

}  // namespace encore::internal
