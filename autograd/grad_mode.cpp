#include <utility>

#include <encore/autograd/grad_mode.h>
#include <encore/core/internal/thread_state.h>

namespace encore {

bool grad_enabled() { return internal::thread_state().grad_enabled; }

GradMode::GradMode(bool enabled)
    : previous_(std::exchange(internal::thread_state().grad_enabled, enabled)) {}

GradMode::~GradMode() { internal::thread_state().grad_enabled = previous_; }

}  // namespace encore
