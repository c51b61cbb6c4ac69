#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include <encore/core/error.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/io/hub/internal/hub_cache.h>
#include <encore/nn/io/internal/environment.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;

fs::path expand_home(const std::string& path) {
  return path == "~" || path.starts_with("~/") ? environment("HOME", ".") + path.substr(1) : path;
}

void write_text(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  internal::write_file(path, [&](std::ostream& stream) { stream << text; });
}

[[noreturn]] void throw_errno(const char* action, const fs::path& path) {
  throw fs::filesystem_error(action, path, {errno, std::generic_category()});
}

}  // namespace

fs::path hub_home() {
  return expand_home(
      environment("HF_HOME", environment("XDG_CACHE_HOME", "~/.cache") + "/huggingface"));
}

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

FileLock::FileLock(const fs::path& path) {
  fs::create_directories(path.parent_path());
  while (true) {
    file_ = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (file_ < 0) throw_errno("cannot open the lock", path);
    if (::flock(file_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      warn(message("waiting for another download, which holds ", path.string()));
    }
    // Some network file systems have no locks; downloads are verified all the same.
    while (::flock(file_, LOCK_EX) != 0 && errno == EINTR) continue;
    struct stat status {};
    if (::fstat(file_, &status) != 0 || status.st_nlink > 0) return;
    ::close(file_);  // the last holder removed the file, so this lock excludes nobody
  }
}

FileLock::~FileLock() { ::close(file_); }

HubCache::HubCache(const std::string& model) {
  const fs::path root = expand_home(
      environment("HF_HUB_CACHE", environment("HUGGINGFACE_HUB_CACHE", hub_home() / "hub")));
  const std::string name = "models--" + replace_all(model, "/", "--");
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

std::string HubCache::main_commit() const {
  std::string commit;
  std::ifstream(folder_ / "refs/main") >> commit;
  return is_hex(commit, 40) ? commit : "";
}

void HubCache::set_main_commit(const std::string& commit) const {
  if (commit != main_commit()) write_text(folder_ / "refs/main", commit);
}

bool HubCache::has(const std::string& commit, const std::string& file) const {
  return fs::is_regular_file(snapshot(commit) / file);
}

void HubCache::add(const std::string& commit, const std::string& file,
                   const std::string& etag) const {
  if (has(commit, file)) return;
  const fs::path link = snapshot(commit) / file;
  fs::create_directories(link.parent_path());
  fs::remove(link);  // it may dangle
  std::error_code no_links;
  fs::create_symlink(blob(etag).lexically_relative(link.parent_path()), link, no_links);
  if (no_links && !has(commit, file)) fs::rename(blob(etag), link);
}

bool HubCache::lacks(const std::string& commit, const std::string& file) const {
  return fs::exists(folder_ / ".no_exist" / commit / file);
}

void HubCache::set_lacks(const std::string& commit, const std::string& file) const {
  write_text(folder_ / ".no_exist" / commit / file, "");
}

bool HubCache::unfinished(const std::string& commit) const {
  return fs::exists(folder_ / ".unfinished" / commit);
}

void HubCache::set_unfinished(const std::string& commit, bool unfinished) const {
  const fs::path mark = folder_ / ".unfinished" / commit;
  if (unfinished) {
    write_text(mark, "");
  } else {
    fs::remove(mark);
  }
}

}  // namespace encore::io::detail
