#include <encore/autograd/hooks.h>
#include <encore/autograd/internal/node.h>

namespace encore {

void HookHandle::remove() const {
  if (const std::shared_ptr<void> hook = hook_.lock()) clear_(hook.get());
}

HookHandle add_grad_hook(const Tensor& x, GradHook hook) {
  if (!x.requires_grad())
    fail("add_grad_hook: the tensor needs no gradient, so it would never run");
  internal::AutogradData& data = *internal::data_of(x).autograd;
  internal::Hooks& hooks = data.node ? data.node->outputs[data.index].hooks : data.hooks;
  std::erase_if(hooks, [](const auto& other) { return !*other; });
  return HookHandle(hooks.emplace_back(std::make_shared<GradHook>(std::move(hook))));
}

}  // namespace encore
