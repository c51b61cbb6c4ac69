#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <encore/cli/commands.h>
#include <encore/core/error.h>
#include <encore/nn/io/tables/table.h>

// A command's inputs, from a table or from the command line.

namespace encore::cli {

/// From each `--column KEY=NAME`.
std::map<std::string, std::string> column_names(const std::vector<std::string>& assignments);

/// Whether an argument names a file that was surely meant for `--data`.
bool is_table(const std::string& argument);

/// The table's `wanted` columns. Without a table, each text and `pair` are the cells of a row whose
/// `line` is its number.
std::vector<io::TableRow> rows_of_pairs(const std::vector<std::string>& texts,
                                        const std::optional<std::string>& pair,
                                        const std::string& table,
                                        const std::vector<std::string>& columns,
                                        const std::string& encoding,
                                        std::vector<io::Column> wanted);

/// Where a row is: its line in a table or, without a table, its number on the command line.
std::string place_of(const std::string& table, int64_t line);

/// Prints a row's error, and gives the status that the command then ends with.
Status report_row(const std::string& table, int64_t line, const Error& error);

/// Calls `use(row, prepare(row))` for each row. One that `prepare` refuses is reported, and does
/// not cost the others their results.
template <class Row, class Prepare, class Use>
Status for_each_row(const std::vector<Row>& rows, const std::string& table, const Prepare& prepare,
                    const Use& use) {
  Status status = success;
  for (const Row& row : rows) {
    std::optional<decltype(prepare(row))> prepared;
    try {
      prepared.emplace(prepare(row));
    } catch (const Error& error) {
      status = report_row(table, row.line, error);
    }
    if (prepared) use(row, std::move(*prepared));
  }
  return status;
}

/// One warning for all those lines, and none for none.
void warn_of_truncation(const std::string& table, const std::vector<int64_t>& lines, int64_t limit);

}  // namespace encore::cli
