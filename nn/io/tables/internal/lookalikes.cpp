#include <algorithm>
#include <array>
#include <span>

#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tables/internal/lookalikes.h>

namespace encore::io::detail {
namespace {

using Fields = std::vector<std::string>;

bool is_numeric(std::string_view field) {
  return field.find_first_not_of("0123456789+-.,_%") == std::string_view::npos;
}

bool is_number(std::string_view field) {
  return is_numeric(field) && field.find_first_of("0123456789") != std::string_view::npos;
}

bool is_bracketed_or_blank(std::string_view field) {
  return field.empty() || field == "-" || (field.starts_with('(') && field.ends_with(')')) ||
         (field.starts_with('[') && field.ends_with(']'));
}

}  // namespace

Fields comparable(Fields names) {
  for (std::string& name : names) {
    name = fold_case(tidied(name));
    std::replace(name.begin(), name.end(), ' ', '_');
  }
  return names;
}

bool looks_like_totals(Fields fields) {
  constexpr std::array words{"total",  "totals", "grand_total", "sum",      "average",
                             "mean",   "summe",  "gesamt",      "ergebnis", "totale",
                             "totaal", "suma",   "итого",       "合計",     "合计"};
  fields = comparable(fields);
  std::erase(fields, "");
  if (fields.size() < 2) return false;
  if (fields[0].ends_with(':')) fields[0].pop_back();
  return std::find(words.begin(), words.end(), fields[0]) != words.end() &&
         std::all_of(fields.begin() + 1, fields.end(), is_numeric);
}

bool starts_with_units(const std::vector<Fields>& rows) {
  if (rows.size() < 2 || rows[0].size() < 2) return false;
  const auto is_units = [](const Fields& row) {
    return std::ranges::all_of(row, is_bracketed_or_blank);
  };
  if (is_units(rows[0]) && !is_units(rows[1])) return true;
  constexpr size_t fewest_to_tell = 4;
  if (rows.size() < fewest_to_tell) return false;
  bool has_word = false;
  for (size_t at = 0; at < rows[0].size(); ++at) {
    const auto has_number = [&](const Fields& row) {
      return at < row.size() && is_number(row[at]);
    };
    if (!std::ranges::all_of(std::span(rows).subspan(1), has_number)) continue;
    const std::string& first = rows[0][at];
    if (first.find_first_of("0123456789") != std::string::npos) return false;
    has_word = has_word || !first.empty();
  }
  return has_word;
}

bool names_a_text(std::string_view name) {
  constexpr std::array texts{
      "question", "query", "passage",  "context", "premise",  "hypothesis", "sentence", "text",
      "title",    "claim", "evidence", "answer",  "document", "paragraph",  "body",     "response"};
  // With the endings of `sentence1` and `text_b` too.
  if (name.ends_with('1') || name.ends_with('2') || name.ends_with("_a") || name.ends_with("_b"))
    name.remove_suffix(1);
  if (name.ends_with('_')) name.remove_suffix(1);
  return std::ranges::count(texts, name) > 0;
}

bool names_a_bound(std::string_view name) {
  return std::ranges::any_of(
      std::array{"start", "begin", "offset", "onset", "end", "stop"}, [&](const std::string& word) {
        return name.starts_with(word) || name.find("_" + word) != std::string_view::npos;
      });
}

}  // namespace encore::io::detail
