#include <algorithm>

#include <encore/nn/hookable.h>
#include <encore/nn/internal/packing.h>

namespace encore::nn {

bool Hookable::has_hooks() const {
  return std::ranges::any_of(hooks_, [](const auto& hook) { return *hook != nullptr; });
}

Tensor Hookable::hooked(const Tensor& input, Tensor output) const {
  if (hooks_.empty()) return output;
  // A hook sees a batch in its padded shape, and any layers that it calls are not packed.
  const internal::Packing& packing = internal::Packing::current();
  const internal::Packing none;
  const internal::Packing::Scope outside(none);
  const Tensor padded_input = packing.unpack(input), padded = packing.unpack(output);
  const bool was_packed = packing.is_active() && !padded.is(output);
  output = padded;
  // Copies, since a hook may remove itself or add another.
  for (const std::shared_ptr<OutputHook>& held : std::vector(hooks_)) {
    const OutputHook hook = *held;
    if (Tensor other = hook ? hook(padded_input, output) : Tensor(); other.defined())
      output = std::move(other);
  }
  if (!was_packed) return output;
  if (output.rank() != 3 || output.shape().with(2, 0) != padded.shape().with(2, 0))
    fail("a hook on ", path(), " returned ", output.shape(), " in place of ", padded.shape());
  return packing.pack(output);
}

HookHandle add_output_hook(Module& layer, OutputHook hook) {
  auto* hookable = dynamic_cast<Hookable*>(&layer);
  if (hookable == nullptr) {
    fail("add_output_hook: ", layer.path().empty() ? "the module" : layer.path(),
         " would never call it: hook one of its children, or if it is your own, derive it from "
         "nn::Hookable");
  }
  std::erase_if(hookable->hooks_, [](const auto& other) { return !*other; });
  const auto& held = hookable->hooks_.emplace_back(std::make_shared<OutputHook>(std::move(hook)));
  return HookHandle(held, held.get());
}

}  // namespace encore::nn
