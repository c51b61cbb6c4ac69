#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include <utility>

#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/tasks/internal/tuning/labels.h>

namespace encore::io::detail {
namespace {

constexpr size_t nowhere = std::string_view::npos;

/// With a decimal point or a decimal comma, and perhaps spaces between thousands.
std::optional<float> number_in(std::string_view label) {
  std::string text = replace_all(replace_all(tidied(label), ",", "."), "\u2212", "-");
  if (text.starts_with('+')) text.erase(0, 1);
  for (size_t at = text.find(' '); at != nowhere; at = text.find(' ', at)) {
    if (std::min(text.find_first_not_of("0123456789", at + 1), text.size()) != at + 4) break;
    text.erase(at, 1);
  }
  float value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_whole_text = error == std::errc() && end == text.data() + text.size();
  return is_whole_text && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

/// The same, or one that a spreadsheet has formatted, as `12.5%` or `$1,250.50`.
std::optional<float> formatted_number_in(std::string label) {
  for (const char* unit : {"%", "$", "\u20AC", "\u00A3"}) label = replace_all(label, unit, "");
  if (label.find(',') != nowhere && label.find('.') != nowhere)
    std::erase(label, label.find(',') < label.find('.') ? ',' : '.');
  return number_in(label);
}

/// As the comma in `1,250` may, and those in `0,125` or `1,25` may not.
bool may_group_thousands(std::string_view label, char mark) {
  if (label.starts_with('-') || label.starts_with('+')) label.remove_prefix(1);
  const size_t at = label.find(mark);
  return at >= 1 && at <= 3 && label.size() == at + 4 && !label.starts_with('0');
}

/// Most are numbers and some have a fraction. The rest are then mistakes, such as `N/A`.
bool look_like_numbers(const std::vector<Example>& rows) {
  size_t numbers = 0;
  bool has_fraction = false;
  for (const Example& row : rows) {
    const std::optional<float> number = formatted_number_in(row.wanted);
    numbers += number ? 1 : 0;
    has_fraction = has_fraction || (number && *number != std::floor(*number));
  }
  return has_fraction && 2 * numbers > rows.size();
}

void check_decimal_marks(const std::vector<Example>& rows, const std::filesystem::path& table) {
  const Example* doubtful_comma = nullptr;
  const Example* doubtful_point = nullptr;
  bool has_points = false;
  bool has_decimal_commas = false;
  for (const Example& row : rows) {
    if (!number_in(row.wanted)) continue;
    has_points = has_points || row.wanted.find('.') != nowhere;
    if (may_group_thousands(row.wanted, '.')) doubtful_point = &row;
    if (may_group_thousands(row.wanted, ',')) {
      doubtful_comma = &row;
    } else if (row.wanted.find(',') != nowhere) {
      has_decimal_commas = true;
    }
  }
  const Example* doubtful = has_decimal_commas && !has_points ? nullptr : doubtful_comma;
  if (has_decimal_commas && doubtful_point != nullptr) doubtful = doubtful_point;
  if (doubtful == nullptr) return;
  fail(table.string(), ", line ", doubtful->line, ": the mark in the label ", doubtful->wanted,
       " may set off decimals or thousands; write labels with a decimal point and no grouping");
}

/// New classes are whatever the table holds, so a slip in typing would become one unnoticed.
void warn_of_slips(const std::vector<Example>& rows, const std::filesystem::path& table) {
  std::map<std::string, std::string> first_spellings;
  std::vector<int64_t> respelt, words;
  for (const Example& row : rows) {
    const std::string label = tidied(row.wanted);
    const std::optional<float> number = number_in(label);
    const std::string plain = replace_all(replace_all(label, "\u2019", "'"), "\u2013", "-");
    const std::string key = number ? message(double{*number}) : fold_case(plain);
    if (first_spellings.try_emplace(key, label).first->second != label) respelt.push_back(row.line);
    if (!number) words.push_back(row.line);
  }
  warn_of_lines(table, respelt,
                "the label is an earlier one spelt another way, and becomes a class of its own; "
                "spell them alike if they are one");
  if (2 * words.size() >= rows.size()) return;
  warn_of_lines(table, words,
                "the label is not a number, unlike most, and becomes a class of its own; remove "
                "the row if it has no label");
}

/// From `id2label`, or if that has only stand-ins, from `label2id`.
std::vector<std::string> class_names(const nn::Config& config) {
  std::vector<std::string> names = config.labels();
  const Json ids = internal::parse_json(config.to_json(), "").value("label2id", Json());
  if (!ids.is_object() || config.has("id2label")) return names;
  for (const auto& [name, value] : ids.items()) {
    const auto id = parse_count(value.is_string() ? value.get<std::string>() : value.dump());
    if (!id || *id >= std::ssize(ids)) return config.labels();
    names.resize(ids.size());
    names[*id] = name;
  }
  return names;
}

}  // namespace

Labels::Labels(const std::vector<Example>& rows, const nn::Config& config, bool is_head_new,
               const std::filesystem::path& table)
    : is_head_new_(is_head_new) {
  std::set<std::string> seen;
  for (const Example& row : rows) seen.insert(tidied(row.wanted));
  seen.erase("");
  name_classes(class_names(config));
  const auto is_named = [&](const std::string& label) { return ids_.contains(label); };
  const auto is_id = [&](const std::string& label) {
    const std::optional<int64_t> id = parse_count(label.substr(0, label.find('.')));
    return id && *id < std::ssize(names_) && (label == message(*id) || label == message(*id, ".0"));
  };
  const bool has_classes = names_.size() > 1;
  if (has_classes && std::ranges::all_of(seen, is_named) &&
      (!is_head_new || seen.size() == names_.size())) {
    return;
  }
  if (look_like_numbers(rows) || (!is_head_new && !has_classes)) {
    if (!is_head_new && has_classes) {
      fail(table.string(), " has fractional labels, but the model's head has ", names_.size(),
           " classes: make one for regression with `load.new_head`");
    }
    check_decimal_marks(rows, table);
    name_classes({});
  } else if (!is_head_new && std::ranges::all_of(seen, is_id) &&
             std::ranges::none_of(seen, is_named)) {
    for (int64_t id = 0; id < std::ssize(names_); ++id)
      ids_.insert({{message(id), id}, {message(id, ".0"), id}});  // pandas writes the second
  } else if (is_head_new || (names_[0] == "LABEL_0" && seen.size() == names_.size())) {
    if (seen.size() < 2)
      fail(table.string(), " has only one label: a classifier needs two or more");
    warn_of_slips(rows, table);
    name_classes({seen.begin(), seen.end()});
  }
}

void Labels::name_classes(std::vector<std::string> names) {
  names_ = std::move(names);
  ids_.clear();
  for (int64_t id = 0; id < std::ssize(names_); ++id) ids_.emplace(tidied(names_[id]), id);
}

std::vector<std::string> Labels::overrides() const {
  const std::vector<std::string> names =
      are_numbers() ? std::vector<std::string>{"LABEL_0"} : names_;
  Json by_id, by_name;
  for (size_t id = 0; id < names.size(); ++id) {
    by_id[message(id)] = names[id];
    by_name[names[id]] = id;
  }
  return {"id2label=" + by_id.dump(), "label2id=" + by_name.dump(),
          message("num_labels=", names.size()),
          are_numbers() ? "problem_type=regression" : "problem_type=single_label_classification"};
}

void Labels::encode(Example& row) const {
  if (are_numbers()) {
    const std::optional<float> number = number_in(row.wanted);
    if (!number) {
      fail("the label \"", row.wanted, "\" is not a plain number, as regression needs; correct it",
           is_head_new_ ? " or remove the row" : ", or make a classifier with `load.new_head`");
    }
    row.number = *number;
  } else if (const auto found = ids_.find(tidied(row.wanted)); found != ids_.end()) {
    row.target = {found->second};
  } else {
    std::string known;
    for (size_t id = 0; id < std::min<size_t>(names_.size(), 12); ++id)
      known += message(id > 0 ? ", " : "", names_[id]);
    fail("the label \"", row.wanted, "\" is not one of the ", names_.size(), " classes (", known,
         "); correct it",
         is_head_new_ ? " or remove the row" : ", or make a new head with `load.new_head`");
  }
}

}  // namespace encore::io::detail
