#include <filesystem>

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

std::vector<io::TableRow> rows_of_arguments(const std::vector<std::string>& texts) {
  std::vector<io::TableRow> rows;
  for (const std::string& text : texts) {
    if (is_table(text)) warn(text + " is taken as the text itself; to read that file, use --data");
    rows.push_back({{text}, std::ssize(rows) + 1});
  }
  return rows;
}

std::string place_of(const std::string& table, int64_t line) {
  return table.empty() ? message("text ", line) : message(table, ", line ", line);
}

}  // namespace encore::cli
