#pragma once

namespace encore {

/// Whether this thread records ops on the tape. Every thread starts with true.
bool grad_enabled();

/// Sets this thread's grad mode for a scope.
class GradMode {
 public:
  [[nodiscard]] explicit GradMode(bool enabled);
  ~GradMode();
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool previous_;
};

struct NoGrad : GradMode {
  [[nodiscard]] NoGrad() : GradMode(false) {}
};

struct EnableGrad : GradMode {
  [[nodiscard]] EnableGrad() : GradMode(true) {}
};

}  // namespace encore
