#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <optional>
#include <vector>

#include <encore/nn/internal/files.h>
#include <encore/nn/io/internal/nemo_archive.h>
#include <encore/nn/io/internal/text.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* checkpoint_name = "model_weights.ckpt";
constexpr size_t block_bytes = 1 << 20;
constexpr int64_t most_small_bytes = 64 << 20, most_members = 10'000;
/// Weights hardly compress, so no model expands by anything near this.
constexpr int64_t most_expansion = 16;

class TarReader {
 public:
  struct Member {
    /// Empty for anything but a regular file.
    std::string name;
    int64_t bytes;
  };

  explicit TarReader(const fs::path& path) : name_(path.string()) {
    internal::open_file(path);  // for its account of why a file cannot be opened
    std::error_code error;
    const auto size = static_cast<int64_t>(fs::file_size(path, error));
    if (error) fail("cannot read ", name_, ": ", error.message());
    bytes_left_ = most_small_bytes + most_expansion * size;
    if (!tar_) throw std::bad_alloc();
    archive_read_support_filter_gzip(tar_.get());
    archive_read_support_format_tar(tar_.get());
    if (archive_read_open_filename(tar_.get(), path.c_str(), block_bytes) != ARCHIVE_OK) broken();
  }

  std::optional<Member> next() {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(tar_.get(), &entry);
    if (status == ARCHIVE_EOF) return std::nullopt;
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) broken();
    const int64_t bytes = archive_entry_size(entry);
    if (bytes < 0 || bytes > bytes_left_ || ++members_ > most_members) {
      fail(name_,
           " claims to hold far more than a model of its size can: it is cut short or damaged, so "
           "download it again");
    }
    bytes_left_ -= bytes;
    const char* path = archive_entry_pathname(entry);
    const bool is_file =
        archive_entry_filetype(entry) == AE_IFREG && archive_entry_hardlink(entry) == nullptr;
    std::string_view name = is_file && path != nullptr ? path : "";
    while (name.starts_with("./")) name.remove_prefix(2);
    return Member{std::string(name), bytes};
  }

  /// The current member's next bytes; none at its end.
  std::string_view read() {
    const la_ssize_t count = archive_read_data(tar_.get(), block_.data(), block_.size());
    if (count < 0) broken();
    return {block_.data(), static_cast<size_t>(count)};
  }

 private:
  [[noreturn]] void broken() const {
    const char* cause = archive_error_string(tar_.get());
    fail(name_, " is not a whole tar archive (", cause != nullptr ? cause : "it is cut short",
         "): download it again, or save it with NeMo's save_to");
  }

  std::string name_;
  std::unique_ptr<archive, int (*)(archive*)> tar_{archive_read_new(), archive_read_free};
  std::vector<char> block_ = std::vector<char>(block_bytes);
  int64_t bytes_left_ = 0, members_ = 0;
};

std::shared_ptr<std::FILE> unpack(TarReader& tar, const std::string& source) {
  const char* chosen = std::getenv("TMPDIR");
  const std::string folder = chosen != nullptr && *chosen != 0 ? chosen : "/tmp";
  const auto check = [&](bool done) {
    if (done) return;
    const char* cause = std::strerror(errno);
    fail("cannot unpack ", source, " into ", folder, ": ", cause,
         "; set TMPDIR to a folder with room for it");
  };
  std::string path = folder + "/encore-XXXXXX";
  const int descriptor = mkstemp(path.data());
  check(descriptor >= 0);
  unlink(path.c_str());
  std::FILE* opened = fdopen(descriptor, "wb");
  if (opened == nullptr) close(descriptor);
  check(opened != nullptr);
  std::shared_ptr<std::FILE> file(opened, [](std::FILE* stream) { std::fclose(stream); });
  for (auto block = tar.read(); !block.empty(); block = tar.read()) {
    check(std::fwrite(block.data(), 1, block.size(), opened) == block.size());
  }
  check(std::fflush(opened) == 0);
  return file;
}

/// Runs `action`, whose errors then name `source` in place of the temporary file.
template <class Action>
auto naming(const std::string& source, const std::string& temporary, const Action& action) {
  try {
    return action();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    fail(replace_all(error.what(), temporary, source));
  }
}

[[noreturn]] void lacks(const std::string& archive, const std::string& member) {
  fail(archive, " does not hold ", member, ": give a file that NeMo's save_to wrote");
}

}  // namespace

NemoArchive::NemoArchive(const fs::path& path) : name_(path.string()) {
  TarReader tar(path);
  int64_t small_bytes = 0;
  while (const auto member = tar.next()) {
    if (member->name == checkpoint_name) {
      checkpoint_ = unpack(tar, source(checkpoint_name));
    } else if (member->name.ends_with(".yaml") || member->name.ends_with(".model")) {
      if ((small_bytes += member->bytes) > most_small_bytes) {
        fail(source(member->name),
             " is too large for a config or a tokenizer: save the model again");
      }
      std::string& bytes = small_members_[member->name] = {};
      for (auto block = tar.read(); !block.empty(); block = tar.read()) bytes += block;
    }
  }
}

const std::string& NemoArchive::read(const std::string& member) const {
  const auto found = small_members_.find(member);
  if (found == small_members_.end()) lacks(name_, member);
  return found->second;
}

internal::StoredTensors NemoArchive::weights() const {
  if (!checkpoint_) lacks(name_, checkpoint_name);
  const std::string shown = source(checkpoint_name);
  const std::string path = message("/proc/self/fd/", fileno(checkpoint_.get()));
  internal::StoredTensors tensors =
      naming(shown, path, [&] { return internal::open_weights(path); });
  for (auto& entry : tensors) {
    internal::StoredTensor& stored = entry.second;
    stored.file = shown;
    stored.dtype = [=, dtype = stored.dtype] { return naming(shown, path, dtype); };
    stored.read = [=, read = stored.read](Device device) {
      return naming(shown, path, [&] { return read(device); });
    };
  }
  return tensors;
}

}  // namespace encore::io::detail
