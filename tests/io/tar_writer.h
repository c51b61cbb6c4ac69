#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include <encore/tests/support/support.h>

namespace encore::test {

/// Writes a tar archive, gzipped `times` over. It is whole once the writer is gone.
class TarWriter {
 public:
  explicit TarWriter(const std::filesystem::path& file, int times = 1) {
    for (int i = 0; i < times; ++i) archive_write_add_filter_gzip(tar_.get());
    archive_write_set_format_pax_restricted(tar_.get());
    REQUIRE(archive_write_open_filename(tar_.get(), file.c_str()) == ARCHIVE_OK);
  }

  /// With a `hole`, the member is sparse: so many zeros follow its bytes, and take no room.
  void add(const std::string& name, std::string_view bytes, int64_t hole = 0) {
    const Entry entry = new_entry(name, AE_IFREG);
    archive_entry_set_size(entry.get(), std::ssize(bytes) + hole);
    if (hole > 0) archive_entry_sparse_add_entry(entry.get(), 0, std::ssize(bytes));
    archive_write_header(tar_.get(), entry.get());
    archive_write_data(tar_.get(), bytes.data(), bytes.size());
  }

  void add_link(const std::string& name, const std::string& target, bool hard) {
    const Entry entry = new_entry(name, hard ? AE_IFREG : AE_IFLNK);
    (hard ? archive_entry_set_hardlink : archive_entry_set_symlink)(entry.get(), target.c_str());
    archive_write_header(tar_.get(), entry.get());
  }

 private:
  using Entry = std::unique_ptr<archive_entry, void (*)(archive_entry*)>;

  static Entry new_entry(const std::string& name, unsigned type) {
    Entry entry(archive_entry_new(), archive_entry_free);
    archive_entry_set_pathname(entry.get(), name.c_str());
    archive_entry_set_filetype(entry.get(), type);
    return entry;
  }

  std::unique_ptr<archive, int (*)(archive*)> tar_{archive_write_new(), archive_write_free};
};

}  // namespace encore::test
