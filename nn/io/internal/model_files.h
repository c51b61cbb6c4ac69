#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <encore/nn/models/internal/adapter_folder.h>
#include <encore/nn/models/load.h>

namespace encore::io::detail {

/// The files beside a model's config and weights, in the groups that belong together.
namespace file_groups {
inline constexpr const char* tokenizer[]{"tokenizer.json",
                                         "tokenizer_config.json",
                                         "special_tokens_map.json",
                                         "added_tokens.json",
                                         "tokenizer.model",
                                         "vocab.json",
                                         "vocab.txt",
                                         "merges.txt",
                                         "spiece.model",
                                         "spm.model",
                                         "sentencepiece.bpe.model"};
inline constexpr const char* processor[]{"preprocessor_config.json", "processor_config.json"};
inline constexpr const char* generation[]{"generation_config.json"};
/// sentence-transformers' list of modules, which names further files: see `sentence_files`.
inline constexpr const char* sentence[]{"modules.json"};
}  // namespace file_groups

/// The names that sentence-transformers has had for its encoder's settings. The first found counts.
inline constexpr const char* sentence_encoder_files[]{
    "sentence_bert_config.json", "sentence_roberta_config.json", "sentence_distilbert_config.json",
    "sentence_xlm-roberta_config.json"};

class NemoFile;

/// Contents by name.
using Files = std::map<std::string, std::string>;

/// Those of the named files that the folder has.
Files read_files(const std::filesystem::path& folder, const std::vector<std::string>& names);
void write_files(const Files& files, const std::filesystem::path& folder);

/// The settings that go with a folder's `modules.json`, which it need not all have. Their names are
/// safe in a URL and on disk. None if it has no such list.
std::vector<std::string> sentence_files(const std::filesystem::path& folder);

/// Where the parts of a model are. A folder or a `.nemo` file has them all; an adapter takes those
/// that it lacks from its base model.
class ModelFiles {
 public:
  explicit ModelFiles(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  /// Null unless it is one.
  const internal::AdapterFolder* adapter() const { return adapter_ ? &*adapter_ : nullptr; }
  /// An adapter's base model, and otherwise the model itself.
  const std::filesystem::path& base() const { return base_; }
  /// Where to read one of `file_groups`.
  const std::filesystem::path& with(std::span<const char* const> group) const;
  Files read(std::span<const char* const> group) const {
    return read_files(with(group), {group.begin(), group.end()});
  }

  /// The base, if it is a `.nemo` file. It is unpacked once.
  const NemoFile& nemo() const;

  nn::Config config(const std::vector<std::string>& overrides = {}) const;
  /// By the weights' names or, where a dry run has no weights, by the config.
  bool has_trained_head(const nn::Config& config, nn::Head head) const;
  std::unique_ptr<nn::Model> load(const nn::LoadOptions& options) const;

 private:
  std::filesystem::path path_;
  std::optional<internal::AdapterFolder> adapter_;
  std::filesystem::path base_;
  mutable std::shared_ptr<const NemoFile> nemo_;
};

}  // namespace encore::io::detail
