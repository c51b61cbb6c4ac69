#pragma once

namespace encore {

/// Whether this thread records ops on the tape. Every thread starts with true.
bool grad_enabled();

/// Sets this thread's grad mode for a scope.
class GradMode {
 public:
  explicit GradMode(bool enabled);
  ~GradMode();
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool previous_;
};

struct NoGrad : GradMode {
  NoGrad() : GradMode(false) {}
};

struct EnableGrad : GradMode {
  EnableGrad() : GradMode(true) {}
};

}  // namespace encore
