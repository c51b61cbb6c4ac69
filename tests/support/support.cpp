#include <cstdlib>
#include <fstream>

#include <encore/tests/support/support.h>

namespace encore::test {
namespace {

namespace fs = std::filesystem;

std::vector<std::string>& collected() {
  static std::vector<std::string> texts;
  return texts;
}

}  // namespace

TemporaryFolder::TemporaryFolder() {
  std::string pattern = (fs::temp_directory_path() / "encore-test-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr) fail("cannot make ", pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TemporaryFolder::write(const fs::path& name, std::string_view content) const {
  fs::create_directories((path_ / name).parent_path());
  fs::remove(path_ / name);
  std::ofstream(path_ / name, std::ios::binary) << content;
  return path_ / name;
}

Warnings::Warnings()
    : previous_(set_warning_handler([](const std::string& text) { collected().push_back(text); })) {
  collected().clear();
}

Warnings::~Warnings() { set_warning_handler(previous_); }

const std::vector<std::string>& Warnings::all() { return collected(); }

fs::path data_path(const fs::path& relative) {
  const char* moved = std::getenv("ENCORE_TEST_DATA");
  return fs::path(moved != nullptr ? moved : ENCORE_TESTS_FOLDER) / relative;
}

}  // namespace encore::test
