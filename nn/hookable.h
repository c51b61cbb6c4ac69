#pragma once

#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include <encore/autograd/hooks.h>
#include <encore/nn/module.h>

namespace encore::nn {

/// Given a layer's first input and its output, returns a tensor to use in the output's place, or an
/// undefined tensor to keep it.
using OutputHook = std::function<Tensor(const Tensor& input, const Tensor& output)>;

/// A module whose output can be read or replaced from outside. C++ cannot intercept a call, so its
/// `operator()` must end with `return hooked(input, output);`.
class Hookable : public Module {
 public:
  using Module::Module;

  /// If so, the layer must be called, and not bypassed by an op that reads its weights.
  bool has_hooks() const;

 protected:
  Tensor hooked(const Tensor& input, Tensor output) const;

 private:
  friend HookHandle add_output_hook(Module& layer, OutputHook hook);

  std::vector<std::shared_ptr<OutputHook>> hooks_;
};

/// Calls `hook` after each call of `layer`, which must be `Hookable`, and after its earlier hooks.
/// The hook's ops go on the tape like any others, and a replay does not call it again.
HookHandle add_output_hook(Module& layer, OutputHook hook);

/// The same for a hook that only looks.
template <class Watcher>
requires std::is_void_v<std::invoke_result_t<Watcher&, const Tensor&, const Tensor&>> HookHandle
add_output_hook(Module& layer, Watcher watcher) {
  return add_output_hook(layer, OutputHook([watcher = std::move(watcher)](
                                               const Tensor& input, const Tensor& output) mutable {
                           watcher(input, output);
                           return Tensor();
                         }));
}

}  // namespace encore::nn
