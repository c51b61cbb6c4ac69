#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <vector>

#include <encore/nn/internal/bad_downloads.h>
#include <encore/nn/internal/byte_reader.h>
#include <encore/nn/internal/limits.h>
#include <encore/nn/io/internal/environment.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/nemo/internal/nemo_archive.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;
namespace limits = internal::limits;

constexpr const char* checkpoint_name = "model_weights.ckpt";
constexpr size_t block_bytes = 1 << 20;

using Archive = std::unique_ptr<archive, int (*)(archive*)>;

Archive new_archive() {
  Archive made(archive_read_new(), archive_read_free);
  if (!made) throw std::bad_alloc();
  return made;
}

/// Unzipping is a stage of its own, so that every byte that the tar reader sees is counted: those
/// of headers too, which it would gather without limit.
class TarReader {
 public:
  struct Member {
    /// Empty for anything but a regular file.
    std::string name;
    int64_t bytes;
  };

  explicit TarReader(const fs::path& path) : name_(path.string()) {
    internal::check_download(path);
    internal::ByteReader file(path);
    most_bytes_ = limits::free_bytes + limits::expansion * file.size();
    archive_read_support_format_raw(unzipped_.get());
    // Left to choose, libarchive would undo gzip within gzip, whose inner bytes nobody counts.
    if (file.size() >= 2 && file.text(2) == "\x1f\x8b") {
      archive_read_append_filter(unzipped_.get(), ARCHIVE_FILTER_GZIP);
    }
    archive_read_support_format_tar(tar_.get());
    archive_entry* whole = nullptr;
    if (archive_read_open_filename(unzipped_.get(), path.c_str(), block_bytes) != ARCHIVE_OK ||
        archive_read_next_header(unzipped_.get(), &whole) != ARCHIVE_OK ||
        archive_read_open(tar_.get(), this, nullptr, unzip, nullptr) != ARCHIVE_OK) {
      broken();
    }
  }
  TarReader(const TarReader&) = delete;
  TarReader& operator=(const TarReader&) = delete;

  std::optional<Member> next() {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(tar_.get(), &entry);
    if (status == ARCHIVE_EOF) return std::nullopt;
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) broken();
    // A sparse member is larger than its bytes in the archive.
    const int64_t bytes = archive_entry_size(entry);
    if (bytes < 0 || bytes > most_bytes_ - claimed_bytes_ || ++members_ > limits::archive_members) {
      too_large();
    }
    claimed_bytes_ += bytes;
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
  static la_ssize_t unzip(archive* /*tar*/, void* reader, const void** block) {
    auto& self = *static_cast<TarReader*>(reader);
    size_t count = 0;
    la_int64_t offset = 0;
    const int status = archive_read_data_block(self.unzipped_.get(), block, &count, &offset);
    if (status == ARCHIVE_EOF) return 0;
    self.unzipped_bytes_ += static_cast<int64_t>(count);
    const bool may_go_on = status == ARCHIVE_OK && self.unzipped_bytes_ <= self.most_bytes_;
    return may_go_on ? static_cast<la_ssize_t>(count) : -1;
  }

  [[noreturn]] void too_large() const {
    fail(name_, " claims to hold far more than a model of its size can: it is cut short or ",
         "damaged, so download it again");
  }

  [[noreturn]] void broken() const {
    if (unzipped_bytes_ > most_bytes_) too_large();
    const char* cause = archive_error_string(unzipped_.get());
    if (cause == nullptr) cause = archive_error_string(tar_.get());
    fail(name_, " is not a whole tar archive (", cause != nullptr ? cause : "it is cut short",
         "): download it again, or save it with NeMo's save_to");
  }

  std::string name_;
  Archive unzipped_ = new_archive(), tar_ = new_archive();
  std::vector<char> block_ = std::vector<char>(block_bytes);
  int64_t most_bytes_ = 0, unzipped_bytes_ = 0, claimed_bytes_ = 0, members_ = 0;
};

std::shared_ptr<std::FILE> unpack(TarReader& tar, const std::string& source) {
  const std::string folder = environment("TMPDIR", "/tmp");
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
      if ((small_bytes += member->bytes) > limits::header_bytes) {
        fail(source(internal::printable(member->name)),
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
