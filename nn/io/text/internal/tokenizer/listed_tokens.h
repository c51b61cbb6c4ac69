#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <encore/nn/io/internal/settings.h>
#include <encore/nn/io/text/internal/tokenizer/parts.h>

namespace encore::io::detail {

/// The special and added tokens that a folder's files list, gathered as transformers gathers them.
class ListedTokens {
 public:
  /// `config` is the folder's `tokenizer_config.json`, and `description` its `tokenizer.json`,
  /// which must outlive this.
  ListedTokens(std::filesystem::path folder, const Settings& config, const Settings& description);

  /// For the roles, such as `pad_token`, of which the files say nothing.
  void set_usual_roles(std::initializer_list<std::pair<const char*, const char*>> usual);
  /// Empty if the role has no token.
  std::string text_of(const char* role) const;
  std::optional<int64_t> id_of(const char* role, const Vocabulary& vocabulary) const;

  /// Adds those with ids, those with roles, and then the extra ones, and sets the special ids.
  /// With `described_first`, those of `tokenizer.json` precede them all.
  void add_to(TokenizerParts& parts, bool described_first = false) const;

  /// The special tokens that have no role. The config's list, if it has one, hides these.
  std::vector<AddedToken> extra;

 private:
  void read_roles(const Json& settings);
  void read_config(const Settings& config);
  void read_older_files();
  std::map<int64_t, AddedToken> described() const;

  std::filesystem::path folder_;
  const Settings& description_;
  std::map<int64_t, AddedToken> by_id_;
  std::map<std::string, AddedToken> by_role_;
  std::optional<std::vector<AddedToken>> configured_extra_;
};

}  // namespace encore::io::detail
