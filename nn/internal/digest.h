#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <encore/core/error.h>

namespace encore::internal {

/// FNV-1a, to notice that data has changed. Saved runs hold its values, so they must stay.
class Digest {
 public:
  /// A number is one step, whatever its size.
  Digest& add(int64_t value) {
    hash_ = (hash_ ^ static_cast<uint64_t>(value)) * 0x100000001b3;
    return *this;
  }
  Digest& add(std::string_view bytes) {
    for (const char byte : bytes) add(static_cast<uint8_t>(byte));
    return *this;
  }

  std::string text() const { return message(hash_); }

 private:
  uint64_t hash_ = 0xcbf29ce484222325;
};

}  // namespace encore::internal
