#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace encore::io {

/// A column to read from a table.
struct Column {
  /// The column's own name, then the others that it goes by, best first. Case is ignored. A
  /// column without names is never found.
  std::vector<std::string> names;
  /// Whether every row must have a value that is not empty.
  bool required = false;
  /// Text for a model. It may be empty even if required, and keeps the white space inside quotes.
  bool is_prose = false;
  /// Whether a JSON row may have a list or an object here, which the cell then holds as JSON.
  bool may_be_list = false;
};

struct TableRow {
  /// One for each column asked for; none where the file or the JSON row lacks it.
  std::vector<std::optional<std::string>> cells;
  int64_t line = 0;  ///< where the row starts, from 1
};

/// Reads CSV, TSV or JSON Lines, telling them apart by content. Cells stay text, so `007` and `NA`
/// are those strings. `columns` maps a column's own name to its name in this file, which must then
/// have it. A table without rows is an error. `encoding` is iconv's name for the encoding of a
/// file that has no byte-order mark; docs/input.md gives the default.
std::vector<TableRow> read_table(const std::filesystem::path& path, std::vector<Column> wanted,
                                 const std::map<std::string, std::string>& columns = {},
                                 const std::string& encoding = {});

}  // namespace encore::io
