#pragma once

#include <filesystem>
#include <functional>

namespace encore::internal {

/// An exclusive `flock` for a scope, which is the lock that Python's `filelock` takes. It ends with
/// its process, however that dies. A holder may remove the file.
class FileLock {
 public:
  /// Makes the file and its folders, or throws a `filesystem_error`. If another holds the lock,
  /// calls `when_busy`, and unless that throws, waits. On a file system without locks it excludes
  /// nobody.
  FileLock(const std::filesystem::path& path, const std::function<void()>& when_busy);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  int file_ = -1;
};

}  // namespace encore::internal
