#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <fstream>
#include <system_error>

#include <encore/core/error.h>
#include <encore/nn/internal/bad_downloads.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/internal/limits.h>

namespace encore::internal {
namespace {

namespace fs = std::filesystem;

std::string last_system_error() { return std::generic_category().message(errno); }

bool flush_to_disk(const fs::path& path) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const bool flushed = ::fsync(file) == 0 || errno == EINVAL;
  ::close(file);
  return flushed;
}

void write_stream(const fs::path& path, const fs::path& shown,
                  const std::function<void(std::ostream&)>& write) {
  std::ofstream stream(path, std::ios::binary);
  if (stream) write(stream);
  if (stream) stream.close();
  if (!stream || !flush_to_disk(path)) {
    fail("cannot write ", shown.string(), ": ", last_system_error());
  }
}

std::string read_at_most(const fs::path& path, size_t most) {
  const auto check_size = [&](size_t bytes) {
    if (bytes <= most) return;
    fail(path.string(), " is over ", most, " bytes, far more than such a file holds: replace it");
  };
  std::ifstream stream = open_file(path);
  std::string text;
  std::error_code no_size;  // as of a pipe
  if (const size_t size = fs::file_size(path, no_size); !no_size) {
    check_size(size);
    text.reserve(size);
  }
  std::array<char, 1 << 14> block{};
  while (stream.read(block.data(), block.size()).gcount() > 0) {
    check_size(text.size() + stream.gcount());
    text.append(block.data(), stream.gcount());
  }
  if (stream.bad()) fail("cannot read ", path.string(), ": ", last_system_error());
  check_content(path, text);
  return text;
}

}  // namespace

std::ifstream open_file(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) fail("cannot read ", path.string(), ": it is a folder");
  check_link(path);
  std::ifstream stream(path, std::ios::binary);
  if (!stream) fail("cannot read ", path.string(), ": ", last_system_error());
  return stream;
}

std::string read_file(const fs::path& path) { return read_at_most(path, SIZE_MAX); }

std::string read_model_file(const fs::path& path) {
  return read_at_most(path, limits::header_bytes);
}

std::string printable(std::string_view text) {
  std::string shown(text.substr(0, 200));
  for (char& c : shown) c = c >= ' ' && c <= '~' ? c : '?';
  return shown;
}

void make_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("cannot make the folder ", folder.string(), ": ", error.message());
}

void write_file(const fs::path& path, const std::function<void(std::ostream&)>& write) {
  std::error_code error;
  if (fs::exists(path, error) && !fs::is_regular_file(path, error)) {
    write_stream(path, path, write);  // a pipe or a device is written to, never replaced
    return;
  }
  static std::atomic<int> count{0};
  const fs::path temporary = message(path.string(), ".partial-", getpid(), "-", count++);
  try {
    write_stream(temporary, path, write);
    fs::rename(temporary, path, error);
    if (error) fail("cannot write ", path.string(), ": ", error.message());
  } catch (...) {
    fs::remove(temporary, error);
    throw;
  }
}

}  // namespace encore::internal
