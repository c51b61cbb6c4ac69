#include <algorithm>
#include <fstream>
#include <string>

#include <encore/core/error.h>
#include <encore/nn/internal/bad_downloads.h>

namespace encore::internal {
namespace {

namespace fs = std::filesystem;

constexpr size_t telling_bytes = 256;
constexpr const char* copy_remedy =
    ": copy a hub snapshot with `cp -rL`, which follows its links, or fetch the file again";

}  // namespace

void check_link(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_symlink(path, ignored) ||
      fs::status(path, ignored).type() != fs::file_type::not_found)
    return;
  fail(path.string(), " is a link to ", fs::read_symlink(path, ignored).string(),
       ", which does not exist", copy_remedy);
}

void check_content(const fs::path& path, std::string_view content) {
  std::string start(content.substr(0, telling_bytes));
  start.erase(0, start.find_first_not_of(" \t\r\n\xEF\xBB\xBF"));
  for (char& c : start) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  const auto starts_as = [&](std::initializer_list<std::string_view> all) {
    return std::ranges::any_of(all, [&](std::string_view one) { return start.starts_with(one); });
  };
  if (starts_as({"version https://git-lfs"})) {
    fail(path.string(), " is a Git LFS pointer, not the file itself: install git-lfs, and run ",
         "`git lfs pull` in its folder");
  }
  if (starts_as({"../../blobs/"})) fail(path.string(), " is only the text of a link", copy_remedy);
  if (starts_as({"<!doctype html", "<html", "<?xml"})) {
    fail(path.string(), " is a web page, not the file itself: download it again from its raw ",
         "address, which on the hub has /resolve/ in place of /blob/");
  }
  if (starts_as({"found. redirecting to ", "temporary redirect. redirecting to "}))
    fail(path.string(), " is a server's redirect: download it again, with `curl -L`");
  if (starts_as({"entry not found", "repository not found", "invalid username or password",
                 "access to model "})) {
    fail(path.string(), " is a server's refusal, not the file itself: check the address and your ",
         "access token, and download it again");
  }
}

void check_download(const fs::path& path) {
  check_link(path);
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return;
  if (fs::is_empty(path, ignored)) fail(path.string(), " is empty: fetch or copy it again");
  std::string start(telling_bytes, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), telling_bytes);
  check_content(path, start);
}

}  // namespace encore::internal
