#include <algorithm>

#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/text/tokenizer.h>

namespace encore::io::detail {

namespace fs = std::filesystem;

void warn_of_lines(const fs::path& table, const std::vector<int64_t>& lines,
                   std::string_view text) {
  constexpr size_t shown = 20;
  if (lines.empty()) return;
  std::string place = message(table.string(), ", line ", lines[0]);
  for (size_t i = 1; i < std::min(lines.size(), shown); ++i) place += message(", line ", lines[i]);
  if (lines.size() > shown) place += message(" and ", lines.size() - shown, " more");
  warn(message(place, ": ", text));
}

void warn_of_no_break_spaces(const fs::path& table, const std::vector<TableRow>& rows, size_t cells,
                             const Tokenizer& tokenizer) {
  const auto is_affected = [&](const std::optional<std::string>& text) {
    const std::string plain =
        replace_all(replace_all(text.value_or(""), "\u00A0", " "), "\u202F", " ");
    return text && plain != *text && tokenizer.encode(plain).ids != tokenizer.encode(*text).ids;
  };
  std::vector<int64_t> lines;
  for (const TableRow& row : rows) {
    if (std::ranges::any_of(std::span(row.cells).first(cells), is_affected))
      lines.push_back(row.line);
  }
  warn_of_lines(table, lines,
                "the text has no-break spaces, which this tokenizer does not take for plain ones; "
                "replace them unless they are meant");
}

}  // namespace encore::io::detail
