#include <algorithm>
#include <utility>

#include <encore/core/error.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tables/internal/records.h>

namespace encore::io::detail {

constexpr size_t nowhere = std::string_view::npos;

Records::Records(std::string_view text, char delimiter, std::string source, int64_t first_line)
    : text_(text), delimiter_(delimiter), source_(std::move(source)), next_line_(first_line) {}

bool Records::next() {
  while (at_ < text_.size()) {
    fields_.clear();
    line_ = next_line_;
    const std::string_view start = text_.substr(at_, 3);
    bool blank = start != "\"\"\n" && start != "\"\"";
    for (bool more = true; more; ++at_) {
      fields_.push_back(take_field());
      blank = blank && strip(fields_.back()).empty();
      more = at_ < text_.size() && text_[at_] == delimiter_;
    }
    ++next_line_;
    if (!blank) return true;
  }
  return false;
}

void Records::settle_quoting() {
  header_delimiters_ = std::ssize(fields_) - 1;
  if (delimiter_ == ',' || delimiter_ == ';' || met_quoted_field_) {
    quoting_ = Quoting::strict;
  } else if (text_.find('"', at_) != nowhere) {
    Records ahead = *this;
    while (!ahead.met_bare_quote_ && ahead.next()) continue;
    const bool is_doubtful = !ahead.met_bare_quote_ && ahead.doubtful_line_;
    if (ahead.met_bare_quote_ || (is_doubtful && ahead.spans_whole_rows_)) quoting_ = Quoting::bare;
    if (!is_doubtful) return;
    warn(message(source_, ", line ", *ahead.doubtful_line_,
                 ": a quote opens here and closes on a later line that could be a row, and ",
                 quoting_ == Quoting::bare ? "the file's quotes are read as text"
                                           : "all between them is read as one field",
                 "; if that is wrong, save the table as CSV or JSON Lines"));
  }
}

size_t Records::skip_spaces(size_t at) const {
  return std::min(text_.find_first_not_of(' ', at), text_.size());
}

bool Records::ends_field(size_t at) const {
  return at == text_.size() || text_[at] == delimiter_ || text_[at] == '\n';
}

std::string_view Records::line_at(size_t at) const {
  const size_t start = at == 0 ? 0 : text_.rfind('\n', at - 1) + 1;
  return text_.substr(start, text_.find('\n', at) - start);
}

/// Whether two stray quotes would swallow rows: the lines that they stand on are rows themselves.
bool Records::joins_rows(size_t open, size_t close) const {
  const std::string_view inside = text_.substr(open, close - open);
  int64_t least = std::max<int64_t>(*header_delimiters_, quoting_ == Quoting::bare ? 0 : 1);
  if (inside.find(delimiter_) != nowhere) least = 1;
  // An indented line of text is no row, unless the rows' first field is empty.
  if (line_at(close).starts_with(delimiter_) && !line_at(open).starts_with(delimiter_))
    return false;
  return std::ranges::count(line_at(open), delimiter_) >= least &&
         std::ranges::count(line_at(close), delimiter_) >= least;
}

void Records::note_doubt(size_t open, size_t close) {
  if (!doubtful_line_) doubtful_line_ = next_line_;
  for (size_t at = open; at <= close; at = std::min(text_.find('\n', at), close) + 1) {
    if (std::ranges::count(line_at(at), delimiter_) != header_delimiters_)
      spans_whole_rows_ = false;
  }
}

/// Nowhere, if the quote at `open` does not start a quoted field.
size_t Records::closing_quote(size_t open) const {
  const size_t first = text_.find('"', open + 1);
  size_t close = first;
  while (close != nowhere && text_.substr(close).starts_with("\"\""))
    close = text_.find('"', close + 2);
  if (close == nowhere || !ends_field(skip_spaces(close + 1))) return nowhere;
  if (quoting_ != Quoting::bare) return close;
  if (text_.substr(open, close - open).find('\n') != nowhere)
    return joins_rows(open, close) ? nowhere : close;
  // Doubled quotes come from a spreadsheet, even among bare ones.
  return close == first ? nowhere : close;
}

std::string Records::take_field() {
  const size_t open = skip_spaces(at_);
  if (text_.substr(open).starts_with('"')) {
    if (const size_t close = closing_quote(open); close != nowhere) {
      const std::string_view inside = text_.substr(open + 1, close - open - 1);
      const int64_t breaks = std::ranges::count(inside, '\n');
      if (breaks > 0 && quoting_ == Quoting::where_it_fits && header_delimiters_ &&
          joins_rows(open, close))
        note_doubt(open, close);
      next_line_ += breaks;
      at_ = skip_spaces(close + 1);
      met_quoted_field_ = true;
      return replace_all(inside, "\"\"", "\"");
    }
    if (quoting_ == Quoting::strict) {
      fail(source_, ", line ", next_line_, ": a field starts with a quote but does not end with ",
           "one; put the whole field in quotes, and write each quote inside it twice");
    }
  }
  at_ = open;
  while (!ends_field(at_)) ++at_;
  const std::string_view field = text_.substr(open, at_ - open);
  met_bare_quote_ = met_bare_quote_ || field.find('"') != nowhere;
  return std::string(strip(field));
}

}  // namespace encore::io::detail
