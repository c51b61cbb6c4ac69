#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace encore::io::detail {

/// Splits delimited text, whose lines end in `\n`, into records of fields. White space around a
/// field is dropped, unless it is inside quotes.
class Records {
 public:
  Records(std::string_view text, char delimiter, std::string source, int64_t first_line = 1);

  /// Moves to the next record that is not blank. Returns false at the end. A line of only `""` is
  /// not blank: it is how a table of one column holds an empty value.
  bool next();
  /// Takes the current record for the header, and settles what quotes mean below it. After commas,
  /// semicolons or a quoted header they follow RFC 4180, and a broken one is an error. Corpora such
  /// as Common Voice and GLUE quote nothing between their tabs or bars, so there one quote that no
  /// spreadsheet would write makes text of them all. A file that could be of either kind gets a
  /// warning.
  void settle_quoting();

  const std::vector<std::string>& fields() const { return fields_; }
  /// Where the record starts.
  int64_t line() const { return line_; }

 private:
  enum class Quoting { where_it_fits, strict, bare };

  std::string take_field();
  size_t closing_quote(size_t open) const;
  bool joins_rows(size_t open, size_t close) const;
  void note_doubt(size_t open, size_t close);
  std::string_view line_at(size_t at) const;
  size_t skip_spaces(size_t at) const;
  bool ends_field(size_t at) const;

  std::string_view text_;
  size_t at_ = 0;
  char delimiter_;
  std::string source_;
  std::vector<std::string> fields_;
  int64_t line_ = 0, next_line_;
  Quoting quoting_ = Quoting::where_it_fits;
  std::optional<int64_t> header_delimiters_;
  bool met_quoted_field_ = false, met_bare_quote_ = false;
  /// The first line of the first quoted field that `joins_rows`, and whether such fields span only
  /// lines that have all of the header's fields.
  std::optional<int64_t> doubtful_line_;
  bool spans_whole_rows_ = true;
};

}  // namespace encore::io::detail
