#include <encore/autograd/backward.h>
#include <encore/autograd/internal/pass.h>
#include <encore/core/internal/map.h>

namespace encore {
namespace {

Tensors seed_for(std::string_view caller, const Tensor& output, const Tensor& seed) {
  if (!output.requires_grad()) {
    fail(caller,
         ": the output needs no gradient: it was computed with grad mode off, or only from ",
         "constants and frozen parameters");
  }
  if (!seed.defined()) {
    if (output.numel() != 1) {
      fail(caller, ": the output has shape ", output.shape(),
           ": reduce it to one element, or pass {.seed = its gradient}");
    }
    return {internal::filled(output.shape(), 1, output.dtype(), output.device())};
  }
  if (seed.shape() != output.shape() || seed.device() != output.device()) {
    fail(caller, ": a seed of shape ", seed.shape(), " on ", seed.device(),
         " does not fit an output of shape ", output.shape(), " on ", output.device());
  }
  return {internal::dense(seed, output.dtype())};
}

}  // namespace

void backward(const Tensor& output, const BackwardOptions& options) {
  internal::run_backward({output}, seed_for("backward", output, options.seed), nullptr,
                         options.retain_tape);
}

Tensors grad(const Tensor& output, const Tensors& inputs, const BackwardOptions& options) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].requires_grad()) {
      fail("grad: input ", i, " needs no gradient: call set_requires_grad() before using it");
    }
  }
  return internal::run_backward({output}, seed_for("grad", output, options.seed), &inputs,
                                options.retain_tape);
}

}  // namespace encore
