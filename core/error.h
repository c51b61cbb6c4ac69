#pragma once

#include <concepts>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace encore {

/// What the library throws for bad input. The library stays usable afterwards.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message);
};

/// An allocation passed the device's limit, or the device has no memory left.
class OutOfMemory : public Error {
 public:
  explicit OutOfMemory(const std::string& message);
};

/// The shortest text that reads back as `value`, whatever the locale.
std::string to_string(double value);
inline std::string to_string(std::string_view text) { return std::string(text); }
template <std::integral T>
std::string to_string(T value) {
  if constexpr (std::same_as<T, char>) {
    return {value};
  } else {
    return std::to_string(value);
  }
}

/// Joins strings, numbers, shapes, dtypes and devices into one string.
template <class... Parts>
std::string message(const Parts&... parts) {
  std::string text;
  ((text += to_string(parts)), ...);
  return text;
}

/// Throws an `Error` whose text is `message(parts...)`.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(message(parts...));
}

using WarningHandler = void (*)(const std::string& text);

/// Replaces the process's handler and returns the old one. The first prints to standard error.
WarningHandler set_warning_handler(WarningHandler handler);
void warn(const std::string& text);

}  // namespace encore
