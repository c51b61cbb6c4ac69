#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include <encore/tests/cuda_ptx/kernel.h>

namespace encore::cuda_ptx {

/// The PTX of one source file. Each kernel is decoded when it is first asked for.
class Module {
 public:
  explicit Module(std::string text);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  /// By its mangled name. Null if there is none.
  Kernel* find(std::string_view name);

 private:
  struct Entry {
    std::string_view heading, body;
    std::optional<Kernel> decoded;
  };

  void add_variable(std::string_view statement);

  std::string text_;
  std::map<std::string_view, Entry> entries_;
  std::vector<Variable> variables_;
  std::deque<std::vector<char>> data_;
};

}  // namespace encore::cuda_ptx
