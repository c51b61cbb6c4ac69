#pragma once

#include <cstdint>
#include <map>
#include <string>

#include <encore/nn/internal/byte_reader.h>

namespace encore::internal {

/// The directory of a zip or zip64 archive, whose entries are read in place.
class ZipDirectory {
 public:
  explicit ZipDirectory(ByteReader& file);

  /// The name of the first entry that lies one folder deep and is called `name`; empty if none.
  std::string find_in_top_folder(const std::string& name) const;
  bool contains(const std::string& name) const { return entries_.contains(name); }
  /// Limits `file` to an entry's bytes. An error if it is absent, compressed or encrypted.
  void open(ByteReader& file, const std::string& name) const;

 private:
  struct Entry {
    int64_t header, bytes;
    bool is_stored;
  };
  void read_entry(ByteReader& file);

  std::map<std::string, Entry> entries_;
};

}  // namespace encore::internal
