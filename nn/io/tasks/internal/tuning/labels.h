#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <encore/nn/io/tasks/internal/tuning/task.h>

namespace encore::io::detail {

/// What a table's labels mean to a classifier: classes, or numbers to regress on.
class Labels {
 public:
  /// Unless the head is new, they must suit the one that `config` describes.
  Labels(const std::vector<Example>& rows, const nn::Config& config, bool is_head_new,
         const std::filesystem::path& table);

  bool are_numbers() const { return names_.empty(); }
  /// What the config needs for them.
  std::vector<std::string> overrides() const;
  /// Sets the row's `target` or `number`, or throws why its label does not fit.
  void encode(Example& row) const;

 private:
  void name_classes(std::vector<std::string> names);

  /// By id. Empty for numbers.
  std::vector<std::string> names_;
  /// By `tidied` name.
  std::map<std::string, int64_t> ids_;
  bool is_head_new_;
};

}  // namespace encore::io::detail
