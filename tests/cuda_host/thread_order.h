#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace encore::test {

/// Sets `ENCORE_THREAD_ORDER` for the kernels that run, not those that are queued, in a scope.
class ThreadOrder {
 public:
  explicit ThreadOrder(const char* order) {
    if (const char* before = std::getenv(variable)) previous_ = before;
    setenv(variable, order, 1);
  }
  ~ThreadOrder() {
    if (previous_) {
      setenv(variable, previous_->c_str(), 1);
    } else {
      unsetenv(variable);
    }
  }
  ThreadOrder(const ThreadOrder&) = delete;
  ThreadOrder& operator=(const ThreadOrder&) = delete;

 private:
  static constexpr const char* variable = "ENCORE_THREAD_ORDER";
  std::optional<std::string> previous_;
};

}  // namespace encore::test
