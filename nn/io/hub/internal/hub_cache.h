#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace encore::io::detail {

/// With a leading `~` or `~user`, and each `$NAME` or `${NAME}` that is set, replaced as in Python.
std::filesystem::path expand_path(std::string path);
/// `HF_HOME`, or its default.
std::filesystem::path hub_home();
bool is_hex(std::string_view text, size_t digits);

/// One model's part of the Hugging Face cache, in huggingface_hub's layout. Arguments become
/// paths, so the caller checks them first.
class HubCache {
 public:
  explicit HubCache(const std::string& model);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  std::filesystem::path lock(const std::string& etag) const { return locks_ / (etag + ".lock"); }
  std::filesystem::path snapshot(const std::string& commit) const {
    return folder_ / "snapshots" / commit;
  }

  /// Where the main branch was last seen; empty if it never was.
  std::string main_commit() const;
  void set_main_commit(const std::string& commit) const;

  bool has(const std::string& commit, const std::string& file) const;
  /// Puts a finished blob into a snapshot, by a link. Where there are none, a blob that `is_new` is
  /// moved. Any other is copied, since another snapshot may link to it.
  void add(const std::string& commit, const std::string& file, const std::string& etag,
           bool is_new) const;
  /// Tells backup programs that they may skip the whole cache.
  void tag() const;

  /// Whether the hub has said that this commit has no such file.
  bool lacks(const std::string& commit, const std::string& file) const;
  void set_lacks(const std::string& commit, const std::string& file) const;

  bool knows(const std::string& commit, const std::string& file) const {
    return has(commit, file) || lacks(commit, file);
  }

  /// Whether encore began to fill a snapshot and did not finish. Python ignores this mark.
  bool unfinished(const std::string& commit) const;
  void set_unfinished(const std::string& commit, bool unfinished) const;

 private:
  std::filesystem::path folder_, locks_;
};

}  // namespace encore::io::detail
