#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>
#include <utility>

#include <encore/nn/internal/json.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/tasks/internal/tuning/labels.h>

namespace encore::io::detail {
namespace {

using internal::Json;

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
bool look_like_numbers(const std::vector<WrittenLabel>& rows) {
  size_t numbers = 0;
  bool has_fraction = false;
  for (const WrittenLabel& row : rows) {
    const std::optional<float> number = formatted_number_in(row.text);
    numbers += number ? 1 : 0;
    has_fraction = has_fraction || (number && *number != std::floor(*number));
  }
  return has_fraction && 2 * numbers > rows.size();
}

void check_decimal_marks(const std::vector<WrittenLabel>& rows,
                         const std::filesystem::path& table) {
  const WrittenLabel* doubtful_comma = nullptr;
  const WrittenLabel* doubtful_point = nullptr;
  bool has_points = false;
  bool has_decimal_commas = false;
  for (const WrittenLabel& row : rows) {
    if (!number_in(row.text)) continue;
    has_points = has_points || row.text.find('.') != nowhere;
    if (may_group_thousands(row.text, '.')) doubtful_point = &row;
    if (may_group_thousands(row.text, ',')) {
      doubtful_comma = &row;
    } else if (row.text.find(',') != nowhere) {
      has_decimal_commas = true;
    }
  }
  const WrittenLabel* doubtful = has_decimal_commas && !has_points ? nullptr : doubtful_comma;
  if (has_decimal_commas && doubtful_point != nullptr) doubtful = doubtful_point;
  if (doubtful == nullptr) return;
  fail(table.string(), ", line ", doubtful->line, ": the mark in the label ", doubtful->text,
       " may set off decimals or thousands; write labels with a decimal point and no grouping");
}

/// New classes are whatever the table holds, so a slip in typing would become one unnoticed.
void warn_of_slips(const std::vector<WrittenLabel>& rows, const std::filesystem::path& table) {
  std::map<std::string, std::string> first_spellings;
  std::vector<int64_t> respelt, words;
  for (const WrittenLabel& row : rows) {
    const std::string label = tidied(row.text);
    const std::optional<float> number = number_in(label);
    const std::string plain = replace_all(replace_all(label, "\u2019", "'"), "\u2013", "-");
    const std::string key = number ? message(double{*number}) : fold_case(plain);
    if (first_spellings.try_emplace(key, label).first->second != label) respelt.push_back(row.line);
    if (!number) words.push_back(row.line);
  }
  const size_t word_count = words.size();
  for (std::vector<int64_t>* lines : {&respelt, &words})  // a line may have several labels
    lines->erase(std::unique(lines->begin(), lines->end()), lines->end());
  warn_of_lines(table, respelt,
                "the label is an earlier one spelt another way, and becomes a class of its own; "
                "spell them alike if they are one");
  if (2 * word_count >= rows.size()) return;
  warn_of_lines(table, words,
                "the label is not a number, unlike most, and becomes a class of its own; remove "
                "the row if it has no label");
}

/// Data sets mark a row that has no label with -1, as SNLI and GLUE do, or with -100, `-` or `N/A`.
void warn_of_placeholders(const std::vector<WrittenLabel>& rows,
                          const std::vector<std::string>& seen, const std::filesystem::path& table,
                          Labels::Use use) {
  constexpr std::array marks{"-", "?", "n/a", "#n/a", "na", "nan", "null", "<na>"};
  const auto count_numbers = [&](const auto& wanted) {
    return std::ranges::count_if(seen, [&](const std::string& label) {
      const std::optional<float> number = number_in(label);
      return number && wanted(*number);
    });
  };
  // -1 beside 1 alone, and -2 beside -1, are a scale.
  const bool has_lone_negative =
      count_numbers([](float number) { return number < 0; }) == 1 && seen.size() > 2;
  const bool has_words = 2 * count_numbers([](float) { return true; }) < std::ssize(seen);
  for (const std::string& label : seen) {
    const bool is_mark = use == Labels::Use::of_a_row && has_words &&
                         std::ranges::count(marks, fold_case(label)) > 0;
    if (!is_mark && !(has_lone_negative && number_in(label).value_or(0) < 0)) continue;
    std::vector<int64_t> lines;
    for (const WrittenLabel& row : rows) {
      if ((lines.empty() || lines.back() != row.line) && tidied(row.text) == label)
        lines.push_back(row.line);
    }
    warn_of_lines(
        table, lines,
        message("the label ", label,
                " becomes a class of its own; if it stands for no label, remove the row"));
  }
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

/// As `3`, or as pandas writes it, `3.0`.
std::optional<int64_t> id_in(const std::string& label) {
  const std::optional<int64_t> id = parse_count(label.substr(0, label.find('.')));
  return id && (label == message(*id) || label == message(*id, ".0")) ? id : std::nullopt;
}

bool are_ids_below(const std::vector<std::string>& labels, int64_t count) {
  return std::ranges::all_of(
      labels, [&](const std::string& label) { return id_in(label).value_or(count) < count; });
}

/// Tidied and sorted.
std::vector<std::string> distinct(const std::vector<WrittenLabel>& written) {
  std::set<std::string> spellings, seen;
  for (const WrittenLabel& label : written) spellings.insert(label.text);
  for (const std::string& label : spellings) seen.insert(tidied(label));
  seen.erase("");
  return {seen.begin(), seen.end()};
}

}  // namespace

Labels::Labels(const std::vector<WrittenLabel>& written, const TuningRequest& request,
               bool is_head_new, Use use)
    : may_get_new_head_(request.is_for_training && !is_head_new) {
  const std::string table = request.data.path.string();
  const std::vector<std::string> seen = distinct(written);
  name_classes(class_names(request.config));
  // The user may name a new head's classes, as for a table that has only their ids.
  const bool are_fixed = !is_head_new || request.config.is_overridden("id2label");
  const auto is_named = [&](const std::string& label) { return ids_.contains(label); };
  const bool has_classes = names_.size() > 1 || use == Use::as_items;
  if (has_classes && std::ranges::all_of(seen, is_named) &&
      (are_fixed || seen.size() == names_.size()))
    return;
  if (look_like_numbers(written) || (!is_head_new && !has_classes)) {
    if (use == Use::as_items)
      fail(table, " has fractions among its tags or lists: each must name a class");
    if (!is_head_new && has_classes) {
      fail(table, " has fractional labels, but the model's head has ", names_.size(), " classes",
           may_get_new_head_ ? ": make one for regression with `load.new_head`" : "");
    }
    check_decimal_marks(written, table);
    name_classes({});
    return;
  }
  constexpr int64_t most_ids = 10'000;  // larger numbers are surely codes, and not places in a list
  const bool are_new_ids =
      !are_fixed && use == Use::as_items && !seen.empty() && are_ids_below(seen, most_ids);
  if (are_new_ids) {
    std::vector<std::string> names;
    for (const std::string& label : seen) {
      while (std::ssize(names) <= id_in(label)) names.push_back(message(names.size()));
    }
    name_classes(std::move(names));
  }
  if (are_new_ids || (are_fixed && are_ids_below(seen, std::ssize(names_)) &&
                      std::ranges::none_of(seen, is_named))) {
    for (int64_t id = 0; id < std::ssize(names_); ++id)
      ids_.insert({{message(id), id}, {message(id, ".0"), id}});
  } else if (are_fixed && match_ignoring_case(seen)) {
    return;
  } else if (!are_fixed || (names_[0] == "LABEL_0" && seen.size() == names_.size())) {
    if (seen.size() < 2) fail(table, " has only one label: a classifier needs two or more");
    if (!request.is_for_training)
      warn(message("the model does not name its classes, so they are taken to be the labels of ",
                   table, " in sorted order"));
    warn_of_slips(written, table);
    warn_of_placeholders(written, seen, table, use);
    name_classes(seen);
  }
}

void Labels::name_classes(std::vector<std::string> names) {
  names_ = std::move(names);
  ids_.clear();
  for (int64_t id = 0; id < std::ssize(names_); ++id) ids_.emplace(tidied(names_[id]), id);
}

/// For a table that has `positive` where the model has `POSITIVE`, and so for all of its labels.
bool Labels::match_ignoring_case(const std::vector<std::string>& seen) {
  std::map<std::string, int64_t> by_folded_name, found;
  for (const auto& [name, id] : ids_) by_folded_name.emplace(fold_case(name), id);
  if (by_folded_name.size() != ids_.size()) return false;
  for (const std::string& label : seen) {
    const auto name = by_folded_name.extract(fold_case(label));
    if (!name || ids_.contains(label)) return false;
    found.emplace(label, name.mapped());
  }
  ids_.merge(found);
  return true;
}

void Labels::add_overrides(nn::LoadOptions& load, std::string_view problem_type) const {
  const std::vector<std::string> names =
      are_numbers() ? std::vector<std::string>{"LABEL_0"} : names_;
  Json by_id, by_name;
  for (size_t id = 0; id < names.size(); ++id) {
    by_id[message(id)] = names[id];
    by_name[names[id]] = id;
  }
  load.overrides.insert(load.overrides.end(),
                        {"id2label=" + by_id.dump(), "label2id=" + by_name.dump(),
                         message("num_labels=", names.size())});
  if (!problem_type.empty()) load.overrides.push_back(message("problem_type=", problem_type));
}

std::string Labels::remedy(std::string_view new_head) const {
  return may_get_new_head_ ? message("; correct it, or make ", new_head, " with `load.new_head`")
                           : "; correct it or remove the row";
}

float Labels::number_of(const std::string& label) const {
  if (const std::optional<float> number = number_in(label)) return *number;
  fail("the label \"", label, "\" is not a plain number, as regression needs",
       remedy("a classifier"));
}

int64_t Labels::id_of(const std::string& label) const {
  if (const auto found = ids_.find(tidied(label)); found != ids_.end()) return found->second;
  std::string known;
  for (size_t id = 0; id < std::min<size_t>(names_.size(), 12); ++id)
    known += message(id > 0 ? ", " : "", names_[id]);
  fail("the label \"", label, "\" is not one of the ", names_.size(), " classes (", known, ")",
       remedy("a new head"));
}

}  // namespace encore::io::detail
