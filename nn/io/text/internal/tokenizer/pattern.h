#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_32;

namespace encore::io::detail {

struct Range {
  size_t begin, end;
};

/// A regular expression or a fixed string, as `tokenizer.json` writes them.
class Pattern {
 public:
  static Pattern regex(std::string_view expression);
  static Pattern literal(std::string_view text);

  /// From left to right, without overlaps or empty matches.
  std::vector<Range> find_all(std::u32string_view text) const;

 private:
  Pattern(std::u32string_view expression, bool is_literal);

  std::shared_ptr<pcre2_real_code_32> code_;
};

}  // namespace encore::io::detail
