#pragma once

#include <map>
#include <string>
#include <vector>

#include <encore/nn/io/tasks/internal/tuning/task.h>

namespace encore::io::detail {

inline Column label_column() {
  return {.names = {"label", "target", "labels"}, .may_be_list = true};
}

struct WrittenLabel {
  int64_t line;
  std::string text;
};

/// What a table's labels mean to a head: classes, or numbers to regress on.
class Labels {
 public:
  enum class Use {
    /// One label for each row, which may be a number.
    of_a_row,
    /// Tags, or the items of lists. They are always classes, and whole numbers are their ids.
    as_items
  };

  /// `written` are those of the request's `data`. Unless the head is new, they must suit it.
  Labels(const std::vector<WrittenLabel>& written, const TuningRequest& request, bool is_head_new,
         Use use);

  bool are_numbers() const { return names_.empty(); }
  /// By id.
  const std::vector<std::string>& names() const { return names_; }
  /// Adds what the config needs for them. An empty `problem_type` leaves that key as it is.
  void add_overrides(nn::LoadOptions& load, std::string_view problem_type) const;

  /// These throw why a label does not fit.
  int64_t id_of(const std::string& label) const;
  float number_of(const std::string& label) const;

 private:
  void name_classes(std::vector<std::string> names);
  bool match_ignoring_case(const std::vector<std::string>& seen);
  /// The end of a message about a bad label.
  std::string remedy(std::string_view new_head) const;

  /// Empty for numbers.
  std::vector<std::string> names_;
  /// By `tidied` name.
  std::map<std::string, int64_t> ids_;
  bool may_get_new_head_;
};

}  // namespace encore::io::detail
