#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include <encore/nn/internal/file_lock.h>

namespace encore::internal {

namespace fs = std::filesystem;

FileLock::FileLock(const fs::path& path, const std::function<void()>& when_busy) {
  constexpr mode_t shared = 0664;
  fs::create_directories(path.parent_path());
  while (true) {
    file_ = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, shared);
    if (file_ < 0)
      throw fs::filesystem_error("cannot open the lock", path, {errno, std::generic_category()});
    ::fchmod(file_, shared);  // whatever the umask, since a group may share the folder
    if (::flock(file_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      try {
        when_busy();
      } catch (...) {
        ::close(file_);
        throw;
      }
      while (::flock(file_, LOCK_EX) != 0 && errno == EINTR) continue;
    }
    struct stat status {};
    if (::fstat(file_, &status) != 0 || status.st_nlink > 0) return;
    ::close(file_);  // the last holder removed the file, so this lock excludes nobody
  }
}

FileLock::~FileLock() { ::close(file_); }

}  // namespace encore::internal
