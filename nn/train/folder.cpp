#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <string>
#include <system_error>

#include <encore/core/error.h>
#include <encore/nn/train/folder.h>
#include <encore/nn/train/internal/folder_lock.h>

namespace encore::nn {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_on(const fs::path& path) {
  throw fs::filesystem_error("", path, std::error_code(errno, std::generic_category()));
}

class OpenFile {
 public:
  explicit OpenFile(fs::path path)
      : path_(std::move(path)), file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {}
  ~OpenFile() {
    if (file_ >= 0) ::close(file_);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  void flush() const {
    if (file_ < 0 || (::fsync(file_) != 0 && errno != EINVAL)) fail_on(path_);
  }
  /// False if another holds it. The lock ends with its process, however that dies.
  bool lock() const { return ::flock(file_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

 private:
  fs::path path_;
  int file_;
};

/// With links followed, so that a link stays one.
fs::path real_path(const fs::path& folder) {
  fs::path path = fs::weakly_canonical(fs::absolute(folder));
  if (!path.has_filename()) path = path.parent_path();
  return fs::is_symlink(path) ? real_path(path.parent_path() / fs::read_symlink(path)) : path;
}

fs::path beside(const fs::path& folder, const std::string& role) {
  return folder.parent_path() / message(".", folder.filename().string(), ".encore-", role);
}

void remove_quietly(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

void clear_up(const fs::path& folder) {
  const fs::path previous = beside(folder, "previous");
  if (fs::exists(previous) && !fs::exists(folder)) fs::rename(previous, folder);
  remove_quietly(previous);
  const std::string staged = beside(folder, "partial-").filename();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder.parent_path())) {
    if (entry.path().filename().string().starts_with(staged) && OpenFile(entry).lock())
      remove_quietly(entry);
  }
}

bool is_mount_point(const fs::path& folder) {
  struct stat own {};
  struct stat parent {};
  return ::stat(folder.c_str(), &own) == 0 && ::stat(folder.parent_path().c_str(), &parent) == 0 &&
         own.st_dev != parent.st_dev;
}

void check_replaceable(const fs::path& folder) {
  if (fs::exists(folder) && !fs::is_directory(folder)) fail("it is a file: give a folder");
  std::error_code no_working_folder;
  const std::string here = fs::current_path(no_working_folder).string() + "/";
  if (!folder.has_filename() || here.starts_with(folder.string() + "/") || is_mount_point(folder)) {
    fail("it is replaced as a whole, so it cannot be a mount point or hold the working folder: ",
         "give a folder inside it");
  }
}

/// Links keep the files themselves, so one that is being written, such as a log, goes on growing.
void keep_the_rest(const fs::path& old, const fs::path& staged) {
  for (const fs::directory_entry& entry : fs::directory_iterator(old)) {
    const fs::path place = staged / entry.path().filename();
    const fs::file_status taken = fs::symlink_status(place);
    if (fs::is_directory(entry.symlink_status()) &&
        (!fs::exists(taken) || fs::is_directory(taken))) {
      fs::create_directory(place, entry);
      keep_the_rest(entry, place);
    } else if (!fs::exists(taken)) {
      std::error_code error;
      fs::create_hard_link(entry, place, error);
      if (error) fs::copy(entry, place, fs::copy_options::copy_symlinks);
    }
  }
}

void flush_tree(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_symlink() && (entry.is_regular_file() || entry.is_directory()))
      OpenFile(entry).flush();
  }
}

void put_in_place(const fs::path& staged, const fs::path& folder) {
  if (!fs::exists(folder)) return fs::rename(staged, folder);
  if (::renameat2(AT_FDCWD, staged.c_str(), AT_FDCWD, folder.c_str(), RENAME_EXCHANGE) == 0) return;
  // Some file systems, such as NFS, cannot exchange. Between these two steps there is no folder,
  // and `clear_up` brings the old one back.
  const fs::path previous = beside(folder, "previous");
  fs::rename(folder, previous);
  std::error_code error;
  fs::rename(staged, folder, error);
  if (!error) return remove_quietly(previous);
  fs::rename(previous, folder);
  throw fs::filesystem_error("", folder, error);
}

/// Runs `work(real folder, staged folder)`, and gives its failures the user's name for the folder.
void with_staged(const fs::path& shown,
                 const std::function<void(const fs::path&, const fs::path&)>& work) {
  fs::path staged;
  const auto failure = [&](std::string cause) {
    if (const size_t at = cause.find(staged.string() + "/"); !staged.empty() && at != cause.npos)
      cause.erase(at, staged.string().size() + 1);
    return message("cannot save ", shown.string(), ": ", cause);
  };
  try {
    if (shown.empty()) fail("the folder has no name");
    const fs::path folder = real_path(shown);
    check_replaceable(folder);
    fs::create_directories(folder.parent_path());
    clear_up(folder);
    staged = beside(folder, message("partial-", getpid()));
    if (::mkdir(staged.c_str(), 0777) != 0) fail_on(staged);
    const OpenFile in_use(staged);
    in_use.lock();
    try {
      work(folder, staged);
    } catch (...) {
      remove_quietly(staged);
      throw;
    }
    remove_quietly(staged);
  } catch (const fs::filesystem_error& error) {
    throw Error(failure(error.code().message() +
                        "; check the space and the permissions there, or save elsewhere"));
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    throw Error(failure(error.what()));
  }
}

}  // namespace

void prepare_to_replace(const fs::path& folder) {
  with_staged(folder, [](const fs::path&, const fs::path&) {});
}

void replace_folder(const fs::path& folder, const std::function<void(const fs::path&)>& write) {
  with_staged(folder, [&](const fs::path& real, const fs::path& staged) {
    write(staged);
    flush_tree(staged);
    if (fs::exists(real)) {
      keep_the_rest(real, staged);
      fs::permissions(staged, fs::status(real).permissions());
    }
    OpenFile(staged).flush();
    put_in_place(staged, real);
    OpenFile(real.parent_path()).flush();
  });
}

}  // namespace encore::nn

namespace encore::internal {

FolderLock::FolderLock(const std::filesystem::path& folder) {
  if (folder.empty()) return;
  try {
    path_ = nn::beside(nn::real_path(folder), "lock");
    lock_.emplace(path_, [&] {
      fail(folder.string(), " is in use by another run: wait for that, or save to another folder");
    });
  } catch (const std::filesystem::filesystem_error&) {
    return;  // then saving is impossible too, and says why
  }
}

FolderLock::~FolderLock() {
  if (lock_) ::unlink(path_.c_str());
}

}  // namespace encore::internal
