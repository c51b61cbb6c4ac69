#pragma once

#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include <encore/core/tensor.h>

namespace encore {

/// Given a tensor's gradient, returns one to use in its place, or an undefined tensor to keep it.
using GradHook = std::function<Tensor(const Tensor& grad)>;

/// Dropping the handle leaves the hook in place.
class HookHandle {
 public:
  template <class Hook = GradHook>
  explicit HookHandle(std::weak_ptr<std::type_identity_t<Hook>> hook, Hook* /*type*/ = nullptr)
      : hook_(std::move(hook)), clear_([](void* held) { *static_cast<Hook*>(held) = nullptr; }) {}
  void remove() const;

 private:
  std::weak_ptr<void> hook_;
  void (*clear_)(void* hook);
};

/// Calls `hook` once in each backward pass, with grad mode off, when `x`'s gradient is complete.
/// A hook that holds `x` itself keeps it alive for ever: capture `x.detach()`.
HookHandle add_grad_hook(const Tensor& x, GradHook hook);

/// The same for a hook that only looks.
template <class Watcher>
requires std::is_void_v<std::invoke_result_t<Watcher&, const Tensor&>> HookHandle
add_grad_hook(const Tensor& x, Watcher watcher) {
  return add_grad_hook(x, GradHook([watcher = std::move(watcher)](const Tensor& grad) mutable {
                         watcher(grad);
                         return Tensor();
                       }));
}

}  // namespace encore
