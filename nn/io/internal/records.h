#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace encore::io::detail {

/// Splits delimited text, whose lines end in `\n`, into records of fields.
///
/// Quoting follows RFC 4180, and white space around a field is dropped. Many TSV files (Common
/// Voice's among them) quote nothing, so between tabs a quote that does not enclose the whole field
/// is text. With other delimiters it is an error.
class Records {
 public:
  Records(std::string_view text, char delimiter, std::string source, int64_t first_line = 1);

  /// Moves to the next record that is not blank. Returns false at the end. A line of only `""` is
  /// not blank: it is how a table of one column holds an empty value.
  bool next();
  const std::vector<std::string>& fields() const { return fields_; }
  /// With the white space that stands inside quotes.
  const std::vector<std::string>& exact_fields() const { return exact_fields_; }
  /// Where the record starts.
  int64_t line() const { return line_; }

 private:
  std::string take_field();
  size_t skip_spaces(size_t at) const;
  bool ends_field(size_t at) const;

  std::string_view rest_;
  char delimiter_;
  std::string source_;
  std::vector<std::string> fields_, exact_fields_;
  int64_t line_ = 0, next_line_;
};

}  // namespace encore::io::detail
