#include <algorithm>

#include <encore/core/error.h>
#include <encore/nn/io/internal/records.h>
#include <encore/nn/io/internal/text.h>

namespace encore::io::detail {

constexpr size_t nowhere = std::string_view::npos;

Records::Records(std::string_view text, char delimiter, std::string source, int64_t first_line)
    : rest_(text), delimiter_(delimiter), source_(std::move(source)), next_line_(first_line) {}

bool Records::next() {
  while (!rest_.empty()) {
    fields_.clear();
    exact_fields_.clear();
    line_ = next_line_;
    bool blank = rest_.substr(0, 3) != "\"\"\n" && rest_ != "\"\"";
    for (bool more = true; more;) {
      fields_.emplace_back(strip(exact_fields_.emplace_back(take_field())));
      blank = blank && fields_.back().empty();
      more = rest_.starts_with(delimiter_);
      if (!rest_.empty()) rest_.remove_prefix(1);
    }
    ++next_line_;
    if (!blank) return true;
  }
  return false;
}

size_t Records::skip_spaces(size_t at) const {
  return std::min(rest_.find_first_not_of(' ', at), rest_.size());
}

bool Records::ends_field(size_t at) const {
  return at == rest_.size() || rest_[at] == delimiter_ || rest_[at] == '\n';
}

std::string Records::take_field() {
  const size_t open = skip_spaces(0);
  if (rest_.substr(open).starts_with('"')) {
    size_t close = rest_.find('"', open + 1);
    while (close != nowhere && rest_.substr(close).starts_with("\"\"")) {
      close = rest_.find('"', close + 2);
    }
    if (close != nowhere && ends_field(skip_spaces(close + 1))) {
      const std::string_view inside = rest_.substr(open + 1, close - open - 1);
      const auto breaks = std::count(inside.begin(), inside.end(), '\n');
      // Two stray quotes in an unquoted TSV must not swallow the rows between them.
      if (delimiter_ != '\t' || breaks == 0 || inside.find('\t') == nowhere) {
        next_line_ += breaks;
        rest_.remove_prefix(skip_spaces(close + 1));
        return replace_all(inside, "\"\"", "\"");
      }
    }
    if (delimiter_ != '\t') {
      fail(source_, ", line ", next_line_, ": a field starts with a quote but does not end with ",
           "one; put the whole field in quotes, and write each quote inside it twice");
    }
  }
  size_t end = open;
  while (!ends_field(end)) ++end;
  const std::string_view field = rest_.substr(0, end);
  rest_.remove_prefix(end);
  return std::string(strip(field));
}

}  // namespace encore::io::detail
