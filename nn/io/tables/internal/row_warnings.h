#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include <encore/nn/io/tables/table.h>

namespace encore::io {
class Tokenizer;
}

namespace encore::io::detail {

/// One warning for several rows of a table, and none for none.
void warn_of_lines(const std::filesystem::path& table, const std::vector<int64_t>& lines,
                   std::string_view text);

/// Text reaches a model as it is written, but nobody sees the no-break spaces that come with text
/// from a web page. This names the rows whose first `cells` get other tokens because of them.
void warn_of_no_break_spaces(const std::filesystem::path& table, const std::vector<TableRow>& rows,
                             size_t cells, const Tokenizer& tokenizer);

}  // namespace encore::io::detail
