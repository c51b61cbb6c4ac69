#pragma once

#include <bit>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>

#include <encore/core/error.h>
#include <encore/nn/internal/files.h>

namespace encore::internal {

static_assert(std::endian::native == std::endian::little);

/// Like the other errors of a parser, this leaves it to the caller to name the file.
template <class... Parts>
[[noreturn]] void fail_damaged(const Parts&... cause) {
  fail("it is damaged or cut short (", cause..., "): fetch it again");
}

/// Reads a binary file. Every size is checked against what is left before it is used.
class ByteReader {
 public:
  explicit ByteReader(const std::filesystem::path& path) : stream_(open_file(path)) {
    size_ = end_ = stream_.seekg(0, std::ios::end).tellg();
    if (size_ < 0) fail("cannot read ", path.string(), ": it must be a regular file");
    stream_.seekg(0);
  }

  int64_t size() const { return size_; }
  int64_t position() const { return position_; }
  int64_t left() const { return end_ - position_; }

  /// Goes to `offset`, from where the rest of the file may be read.
  void seek(int64_t offset) {
    if (offset < 0 || offset > size_) fail_damaged("an offset lies outside the file");
    stream_.seekg(position_ = offset);
    end_ = size_;
  }
  /// Allows only `count` more bytes to be read, until the next `seek`.
  void limit(int64_t count) { end_ = position_ + checked(count); }
  void skip(int64_t count) {
    if (count < 4096) {
      text(count);  // a seek would drop the stream's buffer
    } else {
      stream_.seekg(position_ += checked(count));
    }
  }

  void read(char* bytes, int64_t count) {
    position_ += checked(count);
    if (!stream_.read(bytes, count)) fail_damaged("reading failed");
  }
  std::string text(int64_t count) {
    std::string bytes(checked(count), '\0');
    read(bytes.data(), count);
    return bytes;
  }
  /// A little-endian number of up to 8 bytes. Only one of 8 bytes can be negative.
  int64_t number(int bytes) {
    int64_t value = 0;
    read(reinterpret_cast<char*>(&value), bytes);
    return value;
  }

 private:
  int64_t checked(int64_t count) const {
    if (count < 0 || count > left()) fail_damaged("data ends early");
    return count;
  }

  std::ifstream stream_;
  int64_t size_ = 0, position_ = 0, end_ = 0;
};

}  // namespace encore::internal
