#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <encore/nn/io/tables/table.h>

// A command's inputs, from a table or from the command line.

namespace encore::cli {

/// From each `--column KEY=NAME`.
std::map<std::string, std::string> column_names(const std::vector<std::string>& assignments);

/// Whether an argument names a file that was surely meant for `--data`.
bool is_table(const std::string& argument);

/// Each text is the first cell of a row whose `line` is its number.
std::vector<io::TableRow> rows_of_arguments(const std::vector<std::string>& texts);

/// Where a row is: its line in a table or, without a table, its number on the command line.
std::string place_of(const std::string& table, int64_t line);

}  // namespace encore::cli
