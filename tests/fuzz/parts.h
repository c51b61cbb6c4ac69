#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace encore::test {

/// One of the files in a fuzzer's input. Each follows a line `==> NAME <==`, as `tail -v` writes.
struct Part {
  std::string_view name, content;
};

inline std::vector<Part> parts_of(std::string_view input) {
  constexpr std::string_view open = "\n==> ", close = " <==\n";
  std::vector<Part> parts;
  for (size_t at = input.find(open); at != std::string_view::npos;) {
    const size_t name = at + open.size(), end = input.find(close, name);
    if (end == std::string_view::npos) break;
    const size_t content = end + close.size();
    at = input.find(open, content);
    parts.push_back({input.substr(name, end - name), input.substr(content, at - content)});
  }
  return parts;
}

}  // namespace encore::test
