// An archive ends with a record that locates its directory, which in turn locates each entry's
// header. Numbers that outgrow their fields are in zip64 records instead.

#include <algorithm>

#include <encore/nn/internal/limits.h>
#include <encore/nn/weights/internal/zip.h>

namespace encore::internal {
namespace {

constexpr std::string_view header_mark = "PK\3\4", entry_mark = "PK\1\2", end_mark = "PK\5\6",
                           zip64_end_mark = "PK\6\6", zip64_locator_mark = "PK\6\7";
constexpr int64_t end_bytes = 22, locator_bytes = 20, longest_comment = 0xffff;
constexpr int64_t in_zip64_field = 0xffffffff, zip64_field_id = 1;

void expect(ByteReader& file, std::string_view mark) {
  if (file.text(4) != mark) fail_damaged("a zip record is not where it should be");
}

int64_t find_end_record(ByteReader& file) {
  const int64_t start = std::max<int64_t>(file.size() - end_bytes - longest_comment, 0);
  file.seek(start);
  const std::string tail = file.text(file.left());
  const size_t at = tail.rfind(end_mark, std::max<int64_t>(std::ssize(tail) - end_bytes, 0));
  if (at == std::string::npos) fail_damaged("the zip directory is missing");
  return start + static_cast<int64_t>(at);
}

/// Limits `file` to the directory.
void open_directory(ByteReader& file) {
  const int64_t end = find_end_record(file);
  file.seek(end + 12);
  int64_t bytes = file.number(4), offset = file.number(4);
  file.skip(file.number(2));  // the comment
  file.seek(std::max<int64_t>(end - locator_bytes, 0));
  if (file.text(4) == zip64_locator_mark) {
    file.skip(4);
    file.seek(file.number(8));
    expect(file, zip64_end_mark);
    file.skip(36);
    bytes = file.number(8);
    offset = file.number(8);
  }
  file.seek(offset);
  file.limit(bytes);
  if (bytes > limits::header_bytes) {
    fail("its zip directory is over ", limits::header_bytes, " bytes: save it in shards");
  }
}

}  // namespace

ZipDirectory::ZipDirectory(ByteReader& file) {
  open_directory(file);
  while (file.left() > 0) read_entry(file);
}

void ZipDirectory::read_entry(ByteReader& file) {
  expect(file, entry_mark);
  file.skip(4);  // versions
  const bool is_encrypted = (file.number(2) & 1) != 0, is_compressed = file.number(2) != 0;
  file.skip(8);  // time and checksum
  int64_t packed_bytes = file.number(4), bytes = file.number(4);
  const int64_t name_bytes = file.number(2), extra_bytes = file.number(2);
  const int64_t comment_bytes = file.number(2);
  file.skip(8);  // disk and attributes
  int64_t header = file.number(4);
  const std::string name = file.text(name_bytes);

  const int64_t extra_end = file.position() + extra_bytes;
  while (file.position() + 4 <= extra_end) {
    const int64_t id = file.number(2), field_bytes = file.number(2);
    const int64_t field_end = file.position() + field_bytes;
    for (int64_t* value : {&bytes, &packed_bytes, &header}) {
      if (id == zip64_field_id && *value == in_zip64_field) *value = file.number(8);
    }
    file.skip(field_end - file.position());
  }
  file.skip(extra_end - file.position());
  file.skip(comment_bytes);
  if (!entries_.emplace(name, Entry{header, bytes, !is_encrypted && !is_compressed}).second) {
    fail_damaged("two entries are named ", printable(name));
  }
}

std::string ZipDirectory::find_in_top_folder(const std::string& name) const {
  for (const auto& [path, entry] : entries_) {
    const size_t slash = path.find('/');
    if (slash != std::string::npos && path.substr(slash + 1) == name) return path;
  }
  return {};
}

void ZipDirectory::open(ByteReader& file, const std::string& name) const {
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) fail_damaged("it has no entry ", printable(name));
  if (!entry->second.is_stored) {
    fail("its entry ", printable(name), " is compressed or encrypted, which torch.save never ",
         "does: unpack the archive and pack it again with `zip -0 -r`");
  }
  file.seek(entry->second.header);
  expect(file, header_mark);
  file.skip(22);
  const int64_t name_bytes = file.number(2), extra_bytes = file.number(2);
  file.skip(name_bytes + extra_bytes);
  file.limit(entry->second.bytes);
}

}  // namespace encore::internal
