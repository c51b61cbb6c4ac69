#include <pwd.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include <encore/core/error.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/io/hub/internal/hub_cache.h>
#include <encore/nn/io/internal/environment.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;

/// That of the process's own user if `user` is empty. Empty if the system knows of none.
std::string home_of(const std::string& user) {
  if (std::string home = environment("HOME"); user.empty() && !home.empty()) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 1 << 14> texts{};
  user.empty() ? ::getpwuid_r(::getuid(), &entry, texts.data(), texts.size(), &found)
               : ::getpwnam_r(user.c_str(), &entry, texts.data(), texts.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

void write_text(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  internal::write_file(path, [&](std::ostream& stream) { stream << text; });
}

}  // namespace

fs::path expand_path(std::string path) {
  if (path.starts_with('~')) {
    const std::string user = path.substr(1, path.find('/') - 1);
    if (const std::string home = home_of(user); !home.empty())
      path.replace(0, user.size() + 1, home);
  }
  constexpr const char* letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  for (size_t at = 0; (at = path.find('$', at)) != std::string::npos;) {
    const size_t braces = path[at + 1] == '{' ? 1 : 0, first = at + 1 + braces;
    const std::string name = path.substr(first, path.find_first_not_of(letters, first) - first);
    const char* value = std::getenv(name.c_str());
    if (value == nullptr || (braces > 0 && path[first + name.size()] != '}')) {
      ++at;
      continue;
    }
    path.replace(at, 1 + name.size() + 2 * braces, value);
    at += std::string_view(value).size();
  }
  return path;
}

fs::path hub_home() {
  return expand_path(
      environment("HF_HOME", environment("XDG_CACHE_HOME", "~/.cache") + "/huggingface"));
}

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

HubCache::HubCache(const std::string& model) {
  const fs::path root = expand_path(
      environment("HF_HUB_CACHE", environment("HUGGINGFACE_HUB_CACHE", hub_home() / "hub")));
  const std::string name = "models--" + replace_all(model, "/", "--");
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

std::string HubCache::main_commit() const {
  std::string commit;
  std::ifstream(folder_ / "refs/main") >> commit;
  return is_hex(commit, 40) ? commit : "";
}

void HubCache::set_main_commit(const std::string& commit) const {
  if (commit != main_commit()) write_text(folder_ / "refs/main", commit);
}

bool HubCache::has(const std::string& commit, const std::string& file) const {
  return fs::is_regular_file(snapshot(commit) / file);
}

void HubCache::add(const std::string& commit, const std::string& file, const std::string& etag,
                   bool is_new) const {
  if (has(commit, file)) return;
  const fs::path link = snapshot(commit) / file;
  fs::create_directories(link.parent_path());
  fs::remove(link);  // it may dangle
  if (!environment_flag("HF_HUB_DISABLE_SYMLINKS")) {
    std::error_code no_links;
    fs::create_symlink(blob(etag).lexically_relative(link.parent_path()), link, no_links);
    if (has(commit, file)) return;
  }
  if (is_new) return fs::rename(blob(etag), link);
  const fs::path copy = blob(etag + ".incomplete");
  fs::copy_file(blob(etag), copy, fs::copy_options::overwrite_existing);
  fs::rename(copy, link);
}

void HubCache::tag() const {
  // The first line is fixed by the Cache Directory Tagging Specification.
  if (const fs::path file = folder_.parent_path() / "CACHEDIR.TAG"; !fs::exists(file))
    std::ofstream(file) << "Signature: 8a477f597d28d172789f06886806bc55\n";
}

bool HubCache::lacks(const std::string& commit, const std::string& file) const {
  return fs::exists(folder_ / ".no_exist" / commit / file);
}

void HubCache::set_lacks(const std::string& commit, const std::string& file) const {
  write_text(folder_ / ".no_exist" / commit / file, "");
}

bool HubCache::unfinished(const std::string& commit) const {
  return fs::exists(folder_ / ".unfinished" / commit);
}

void HubCache::set_unfinished(const std::string& commit, bool unfinished) const {
  const fs::path mark = folder_ / ".unfinished" / commit;
  if (unfinished) {
    write_text(mark, "");
  } else {
    fs::remove(mark);
  }
}

}  // namespace encore::io::detail
