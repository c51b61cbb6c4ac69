#pragma once

#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <encore/core/error.h>

// Values as bytes, for replicas that run the same program on the same kind of machine.

namespace encore::internal {

class Packer {
 public:
  template <class T>
  requires std::is_trivially_copyable_v<T>
  void operator()(const T& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void operator()(const std::string& text) {
    (*this)(text.size());
    bytes += text;
  }
  template <class T>
  void operator()(const std::vector<T>& values) {
    (*this)(values.size());
    for (const T& value : values) (*this)(value);
  }
  template <class T>
  void operator()(const std::map<std::string, T>& values) {
    (*this)(values.size());
    for (const auto& [name, value] : values) {
      (*this)(name);
      (*this)(value);
    }
  }

  std::string bytes;
};

class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

  template <class T>
  requires std::is_trivially_copyable_v<T>
  void operator()(T& value) { std::memcpy(&value, take(sizeof value).data(), sizeof value); }
  void operator()(std::string& text) { text = take(next<size_t>()); }
  template <class T>
  void operator()(std::vector<T>& values) {
    values.resize(next<size_t>());
    for (T& value : values) (*this)(value);
  }
  template <class T>
  void operator()(std::map<std::string, T>& values) {
    values.clear();
    for (auto left = next<size_t>(); left > 0; --left) (*this)(values[next<std::string>()]);
  }

 private:
  template <class T>
  T next() {
    T value{};
    (*this)(value);
    return value;
  }
  std::string_view take(size_t count) {
    if (count > rest_.size()) fail("a replica's message is cut short: all must run one program");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
};

template <class... Values>
std::string pack(const Values&... values) {
  Packer packer;
  (packer(values), ...);
  return std::move(packer.bytes);
}

template <class... Values>
void unpack(std::string_view bytes, Values&... values) {
  Unpacker unpacker(bytes);
  (unpacker(values), ...);
}

}  // namespace encore::internal
