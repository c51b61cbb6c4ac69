#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace encore::io::detail {

enum class Pooling { first, max, mean, mean_by_root, weighted_mean, last };

/// What a sentence-transformers folder says to do around its encoder. A module or a setting that
/// encore lacks is an error.
struct SentenceModules {
  explicit SentenceModules(const std::filesystem::path& model);

  /// False if there is no `modules.json`, which leaves these defaults.
  bool are_listed = false;
  std::optional<int64_t> max_length;
  bool lower_case = false;
  /// Their results are joined end to end.
  std::vector<Pooling> poolings{Pooling::mean};
  bool pools_prompt = true, normalizes = false;
  /// How much of each vector to keep, after normalising.
  std::optional<int64_t> kept_size;
  std::map<std::string, std::string> prompts;
  std::string default_prompt_name;
};

}  // namespace encore::io::detail
