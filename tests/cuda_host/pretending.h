#pragma once

#include <utility>

#include <encore/tests/cuda_stand_ins/runtime.h>

namespace encore::test {

/// For a scope.
class Pretending {
 public:
  explicit Pretending(const cuda_host::Pretence& pretence)
      : before_(std::exchange(cuda_host::pretence, pretence)) {}
  ~Pretending() { cuda_host::pretence = before_; }
  Pretending(const Pretending&) = delete;
  Pretending& operator=(const Pretending&) = delete;

 private:
  cuda_host::Pretence before_;
};

}  // namespace encore::test
