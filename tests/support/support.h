#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>
#include <encore/core/error.h>

namespace encore::test {

/// The text of the `Error` that `action` throws, or a note that it threw none.
template <class Action>
std::string error_of(Action&& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

/// Checks that an expression throws an `Error` whose text contains `part`.
#define CHECK_ERROR(expression, part)                                                     \
  do {                                                                                    \
    const std::string error_text = ::encore::test::error_of([&] { (void)(expression); }); \
    CHECK_MESSAGE(error_text.find(part) != std::string::npos, error_text);                \
  } while (false)

/// A new folder, removed with its contents at the end of the scope.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }
  /// Writes a file, making its folders, and returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

/// Collects the library's warnings for a scope.
class Warnings {
 public:
  Warnings();
  ~Warnings();
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;

  static const std::vector<std::string>& all();

 private:
  WarningHandler previous_;
};

/// A path under `tests/`, which `ENCORE_TEST_DATA` may place elsewhere.
std::filesystem::path data_path(const std::filesystem::path& relative);

}  // namespace encore::test
