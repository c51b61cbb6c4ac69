#include <filesystem>

#include <encore/cli/output.h>
#include <encore/cli/rows.h>
#include <encore/core/error.h>

namespace encore::cli {

std::map<std::string, std::string> column_names(const std::vector<std::string>& assignments) {
  std::map<std::string, std::string> names;
  for (const std::string& text : assignments) {
    names[text.substr(0, text.find('='))] = text.substr(text.find('=') + 1);
  }
  return names;
}

bool is_table(const std::string& argument) {
  std::error_code ignored;
  for (const char* ending : {".csv", ".tsv", ".jsonl", ".json", ".txt"}) {
    if (argument.ends_with(ending)) return std::filesystem::is_regular_file(argument, ignored);
  }
  return false;
}

std::vector<io::TableRow> rows_of_pairs(const std::vector<std::string>& texts,
                                        const std::optional<std::string>& pair,
                                        const std::string& table,
                                        const std::vector<std::string>& columns,
                                        const std::string& encoding,
                                        std::vector<io::Column> wanted) {
  if (!table.empty())
    return io::read_table(table, std::move(wanted), column_names(columns), encoding);
  std::vector<io::TableRow> rows;
  for (const std::string& text : texts) {
    if (is_table(text)) warn(text + " is taken as the text itself; to read that file, use --data");
    rows.push_back({{text, pair}, std::ssize(rows) + 1});
  }
  return rows;
}

std::string place_of(const std::string& table, int64_t line) {
  return table.empty() ? message("text ", line) : message(table, ", line ", line);
}

Status report_row(const std::string& table, int64_t line, const Error& error) {
  print_message("error", message(line > 0 ? place_of(table, line) + ": " : "", error.what()));
  return bad_input;
}

void warn_of_truncation(const std::string& table, const std::vector<int64_t>& lines,
                        int64_t limit) {
  if (lines.empty()) return;
  warn(message(place_of(table, lines[0]),
               lines.size() > 1 ? message(" and ", lines.size() - 1, " more were") : " was",
               " truncated to ", limit, " tokens; --max-length sets that limit"));
}

}  // namespace encore::cli
