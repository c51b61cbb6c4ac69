#include <cstring>

#include <encore/core/error.h>
#include <encore/tests/cuda_ptx/module.h>
#include <encore/tests/cuda_ptx/syntax.h>

namespace encore::cuda_ptx {
namespace {

/// Takes a pair of braces, and all between them, from the text.
std::string_view take_body(std::string_view& text) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    depth += text[i] == '{' ? 1 : 0;
    if (text[i] == '}' && --depth == 0)
      return std::exchange(text, text.substr(i + 1)).substr(0, i + 1);
  }
  fail("a function's body has no end");
}

}  // namespace

Module::Module(std::string text) : text_(std::move(text)) {
  std::string_view rest = text_;
  for (std::string_view statement; !(statement = take_statement(rest)).empty();) {
    const size_t open = statement.find('(');
    if (open == std::string_view::npos) {
      add_variable(statement);
    } else if (!rest.starts_with(';')) {
      entries_[split(statement.substr(0, open)).back()] = {statement, take_body(rest)};
    }
  }
}

void Module::add_variable(std::string_view statement) {
  const Words sides = split(statement, "=");
  Variable& variable = variables_.emplace_back(parse_variable(sides[0]));
  if (variable.space == Space::shared) return;
  variable.data = data_.emplace_back(variable.bytes).data();
  if (sides.size() == 1) return;
  const size_t step = element_bytes(sides[0]);
  for (size_t offset = 0; const std::string_view word : split(sides[1], " \t\n,{}")) {
    const std::optional<uint64_t> value = literal(word);
    if (!value || offset >= variable.bytes) fail("unknown initial value in `", statement, "`");
    std::memcpy(variable.data + std::exchange(offset, offset + step), &*value, step);
  }
}

Kernel* Module::find(std::string_view name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return nullptr;
  Entry& entry = found->second;
  if (!entry.decoded) entry.decoded = decode(entry.heading, entry.body, variables_);
  return &*entry.decoded;
}

}  // namespace encore::cuda_ptx
