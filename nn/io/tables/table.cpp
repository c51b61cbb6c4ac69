#include <algorithm>
#include <utility>

#include <encore/core/error.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tables/internal/lookalikes.h>
#include <encore/nn/io/tables/internal/records.h>
#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/tables/internal/table_file.h>
#include <encore/nn/io/tables/internal/table_text.h>
#include <encore/nn/io/tables/table.h>

namespace encore::io {
namespace {

using detail::comparable;
using internal::Json;
using Names = std::vector<std::string>;
using Positions = std::vector<std::optional<size_t>>;

/// Titles and notes may stand above the header, up to this line.
constexpr int64_t last_header_line = 30;
/// In bytes. No more of a line is searched for the columns' names.
constexpr size_t longest_header = 1 << 18;
/// A row of units shows by how it differs from the rows that follow it, up to this many in all.
constexpr size_t rows_to_tell_units = 20;

std::string join(const Names& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "\"" : ", \"") + name + '"';
  return text;
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

/// Spreadsheets pad rows with empty fields, which do not count.
size_t width(const Names& fields) {
  size_t count = fields.size();
  while (count > 0 && detail::strip(fields[count - 1]).empty()) --count;
  return count;
}

/// Where each column is among a header's names or a JSON object's keys.
Positions locate(const std::vector<Column>& columns, const Names& header,
                 const std::string& place) {
  const Names names = comparable(header);
  Positions positions(columns.size());
  for (size_t i = 0; i < columns.size(); ++i) {
    for (const std::string& name : comparable(columns[i].names)) {
      const auto found = std::find(names.begin(), names.end(), name);
      if (found == names.end()) continue;
      if (std::count(found, names.end(), name) > 1) {
        fail(place, ": two columns are named \"", name, "\"; rename one");
      }
      positions[i] = found - names.begin();
      break;
    }
  }
  return positions;
}

class TableReader {
 public:
  TableReader(const std::filesystem::path& path, std::vector<Column> columns,
              const std::map<std::string, std::string>& renamed)
      : source_(path.string()), columns_(std::move(columns)), renamed_(columns_.size()) {
    for (const Column& column : columns_)
      own_names_.push_back(column.names.empty() ? "" : column.names[0]);
    for (const auto& [own_name, name] : renamed) {
      const size_t i =
          std::find(own_names_.begin(), own_names_.end(), own_name) - own_names_.begin();
      if (i == columns_.size()) {
        fail("`columns[\"", own_name, "\"] = \"", name, "\"`: the name before = must be one of ",
             join(own_names_));
      }
      columns_[i].names = {name};
      renamed_[i] = true;
    }
  }

  std::vector<TableRow> read_json_lines(std::string_view text) const {
    std::vector<TableRow> rows;
    Names keys;
    Positions positions;
    for (int64_t line = 1; !text.empty(); ++line) {
      const std::string_view content = take_line(text);
      if (detail::strip(content).empty()) continue;
      const Json object =
          detail::strip(content) == "{" ? Json() : internal::parse_json(content, place(line));
      if (!object.is_object()) fail(place(line), ": write one JSON object a line, as `jq -c` does");
      Names row_keys;
      for (const auto& item : object.items()) row_keys.push_back(item.key());
      if (positions.empty() || row_keys != keys) {
        keys = std::move(row_keys);
        positions = locate_all(keys, line);
      }
      rows.push_back(make_row(
          positions, line, [&](size_t at, const Column& column) -> std::optional<std::string> {
            const Json& value = object[keys[at]];
            if (value.is_structured() && !column.may_be_list) {
              fail(place(line), ": \"", keys[at], "\" must be a string, not an ", value.type_name(),
                   "; flatten the rows, or pick another key with `columns`");
            }
            if (value.is_null()) return std::nullopt;
            return value.is_string() ? value.get<std::string>() : value.dump();
          }));
    }
    return rows;
  }

  /// The first of `delimiters` is taken unless another finds more of the columns.
  std::vector<TableRow> read_delimited(std::string_view text, std::string_view delimiters) const {
    detail::Records records = find_header(text, delimiters);
    if (!records.next()) return {};
    records.settle_quoting();
    const Names header = records.fields();
    const size_t header_width = width(header);
    const Positions positions = locate_all(header, records.line());
    std::vector<TableRow> rows;
    const Names names = comparable(header);
    const auto is_header = [&](const Names& row) {
      // The sizes rule out nearly every row, which is much quicker than comparing names.
      const auto is_as_long = [](const std::string& a, const std::string& b) {
        return a.size() == b.size();
      };
      return header.size() > 1 && std::ranges::is_permutation(row, header, is_as_long) &&
             std::ranges::is_permutation(comparable(row), names);
    };
    std::vector<int64_t> short_lines;
    Names fields;
    std::vector<Names> first_rows;
    while (records.next()) {
      if (is_header(records.fields())) {
        if (comparable(records.fields()) == names) continue;  // files joined end to end
        fail(place(records.line()), " is a second header, with the columns in another order: give ",
             "the joined files one order");
      }
      fields = records.fields();
      const auto wrong_width = [&](const char* remedy) {
        fail(place(records.line()), " has ", width(fields), " fields, but the header has ",
             header_width, ": ", remedy);
      };
      if (width(fields) > header_width) wrong_width("quote any field that holds the separator");
      if (first_rows.size() < rows_to_tell_units) first_rows.push_back(fields);
      if (fields.size() < header_width) short_lines.push_back(records.line());
      rows.push_back(make_row(positions, records.line(), [&](size_t at, const Column& column) {
        if (at >= fields.size()) wrong_width("complete the row or remove it");
        return std::string(column.is_prose ? fields[at] : detail::strip(fields[at]));
      }));
    }
    if (detail::starts_with_units(first_rows)) {
      warn(place(rows[0].line) +
           " looks like a row of units, and is read as an example: if it is none, remove it");
    }
    if (rows.size() > 1 && detail::looks_like_totals(fields)) {
      // With every cell filled in, it may as well be an example, such as `average,1`.
      const std::string doubt =
          place(rows.back().line) + " looks like a spreadsheet's row of totals";
      if (std::ranges::count(rows.back().cells, "") > 0) fail(doubt, ": remove it");
      warn(doubt + ", and is read as an example: if it is none, remove it");
    }
    detail::warn_of_lines(source_, short_lines,
                          "the row has fewer fields than the header; check that it is a whole row");
    return rows;
  }

  bool header_names_any(std::string_view text, std::string_view delimiters) const {
    detail::Records records = find_header(text, delimiters);
    return records.next() && columns_named(records.fields()) > 0;
  }

  bool first_row_names_any(std::string_view text) const {
    text = detail::strip(text);
    const std::string_view line = take_line(text);
    if (!Json::accept(line)) return false;
    const Json object = internal::parse_json(line, source_);
    Names keys;
    for (const auto& item : object.items()) keys.push_back(item.key());
    return columns_named(keys) > 0;
  }

 private:
  std::string place(int64_t line) const { return message(source_, ", line ", line); }

  int64_t columns_named(const Names& fields) const {
    const Names names = comparable(fields);
    return std::ranges::count_if(columns_, [&](const Column& column) {
      return std::ranges::find_first_of(names, comparable(column.names)) != names.end();
    });
  }

  /// Starts at the line, and takes the delimiter, that name the most columns.
  detail::Records find_header(std::string_view text, std::string_view delimiters) const {
    if (text.starts_with("sep=") && text.find('\n') == 5)
      delimiters = text.substr(4, 1);  // Excel's
    detail::Records best(text, delimiters[0], source_);
    int64_t most = 0;
    bool may_be_title = false;  // as `Text` is, just above `id,text`
    for (int64_t line = 1; line <= last_header_line && !text.empty(); ++line, take_line(text)) {
      bool follows_title = false;
      for (const char delimiter : delimiters) {
        detail::Records candidate(text.substr(0, longest_header), delimiter, source_, line);
        if (!candidate.next() || candidate.line() != line) break;
        if (delimiter == delimiters[0]) follows_title = std::exchange(may_be_title, false);
        const int64_t found = columns_named(candidate.fields());
        const bool is_wide = width(candidate.fields()) > 1;
        if (found < most || (found == most && !(follows_title && is_wide))) continue;
        most = found;
        may_be_title = !is_wide;
        follows_title = false;
        best = detail::Records(text, delimiter, source_, line);
      }
    }
    return best;
  }

  /// Once for a table.
  void warn_of_unread(const Names& header, const Positions& positions) const {
    const auto lacks = [&](const char* own_name) {
      const size_t i = std::ranges::find(own_names_, own_name) - own_names_.begin();
      return i < own_names_.size() && !positions[i];
    };
    const Names names = comparable(header);
    for (size_t at = 0; at < names.size() && !has_warned_; ++at) {
      if (std::ranges::count(positions, at) > 0) continue;
      const char* advice = nullptr;
      if (lacks("text_pair") && detail::names_a_text(names[at]))
        advice = "if a row is a pair of texts, name them with `columns`, as text and text_pair";
      if ((lacks("offset") || (lacks("end") && lacks("duration"))) &&
          detail::names_a_bound(names[at]))
        advice =
            "if a row is a segment, give its times in seconds, and name them with `columns`, as "
            "offset and end";
      if (own_names_[0] == "path" && names[at].starts_with("channel") && names[at] != "channels")
        advice = "a file's channels are averaged, so save each as a file if they differ";
      if (advice == nullptr) continue;
      has_warned_ = true;
      warn(message(source_, ": the column \"", header[at], "\" is not read; ", advice));
    }
  }

  Positions locate_all(const Names& header, int64_t line) const {
    Positions positions = locate(columns_, header, place(line));
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (positions[i] || !(columns_[i].required || renamed_[i])) continue;
      fail(place(line), ": no column is named ", columns_[i].names.size() > 1 ? "any of " : "",
           join(columns_[i].names), "; found ", join(header).substr(0, 300),
           ". Name the columns in a header, or pick one with `columns[\"", own_names_[i],
           R"("] = "NAME"`)");
    }
    warn_of_unread(header, positions);
    return positions;
  }

  template <class CellAt>
  TableRow make_row(const Positions& positions, int64_t line, const CellAt& cell_at) const {
    TableRow row{.cells = std::vector<std::optional<std::string>>(columns_.size()), .line = line};
    for (size_t i = 0; i < columns_.size(); ++i) {
      const bool is_prose = columns_[i].is_prose;
      if (positions[i]) row.cells[i] = cell_at(*positions[i], columns_[i]);
      if (columns_[i].required && (!row.cells[i] || (row.cells[i]->empty() && !is_prose))) {
        fail(place(line), ": the ", own_names_[i], " is empty; fill it in or remove the row");
      }
    }
    return row;
  }

  std::string source_;
  std::vector<Column> columns_;
  std::vector<bool> renamed_;
  mutable bool has_warned_ = false;
  Names own_names_;
};

std::string extension_of(const detail::TableText& table) {
  return detail::fold_case(table.path.extension().string());
}

char first_letter(const detail::TableText& table) {
  const size_t start = table.text.find_first_not_of(" \t\n");
  return start == std::string::npos ? ' ' : table.text[start];
}

bool is_json_lines(const detail::TableText& table) {
  return first_letter(table) == '{' || extension_of(table) == ".jsonl";
}

std::string_view delimiters_of(const detail::TableText& table) {
  return extension_of(table) == ".tsv" ? "\t,;|" : ",\t;|";
}

}  // namespace

detail::TableText::TableText(std::filesystem::path file, const std::string& encoding)
    : path(std::move(file)), text(path.empty() ? "" : read_text_file(path, encoding)) {}

bool detail::TableText::has_column(const Names& names) const {
  const TableReader reader(path, {{names}}, {});
  return is_json_lines(*this) ? reader.first_row_names_any(text)
                              : reader.header_names_any(text, delimiters_of(*this));
}

std::vector<TableRow> detail::TableText::rows(
    std::vector<Column> wanted, const std::map<std::string, std::string>& columns) const {
  const TableReader reader(path, std::move(wanted), columns);
  if (first_letter(*this) == '[' && extension_of(*this).starts_with(".json")) {
    fail(path.string(), " holds a JSON array: write one object a line, as `jq -c '.[]'` does");
  }
  std::vector<TableRow> all = is_json_lines(*this)
                                  ? reader.read_json_lines(text)
                                  : reader.read_delimited(text, delimiters_of(*this));
  if (all.empty()) fail(path.string(), " has no rows: add one for each example");
  return all;
}

std::vector<TableRow> read_table(const std::filesystem::path& path, std::vector<Column> wanted,
                                 const std::map<std::string, std::string>& columns,
                                 const std::string& encoding) {
  return detail::TableText(path, encoding).rows(std::move(wanted), columns);
}

}  // namespace encore::io
