#include <encore/autograd/backward.h>
#include <encore/autograd/internal/keep/budget.h>
#include <encore/autograd/internal/node.h>
#include <encore/autograd/internal/pass.h>
#include <encore/core/internal/map.h>

namespace encore {
namespace {

Tensor seed_for(std::string_view caller, const Tensor& output, const Tensor& seed) {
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
    return internal::filled(output.shape(), 1, output.dtype(), output.device());
  }
  if (seed.shape() != output.shape() || seed.device() != output.device()) {
    fail(caller, ": a seed of shape ", seed.shape(), " on ", seed.device(),
         " does not fit an output of shape ", output.shape(), " on ", output.device());
  }
  return internal::dense(seed, output.dtype());
}

/// Outside the scope of any budget, a pass keeps to the one that its tape was recorded under.
Tensors run(std::string_view caller, const Tensor& output, const Tensors* targets,
            const BackwardOptions& options) {
  const internal::Edge root(output);
  std::optional<internal::BudgetScope> own;
  if (root.needs_grad && root.source) {
    if (root.source->budget && !internal::BudgetScope::current()) own.emplace(*root.source->budget);
    if (auto* budget = internal::BudgetScope::current()) budget->add_device(output.device());
  }
  return internal::run_backward(root, seed_for(caller, output, options.seed), targets,
                                options.retain_tape);
}

}  // namespace

void backward(const Tensor& output, const BackwardOptions& options) {
  run("backward", output, nullptr, options);
}

Tensors grad(const Tensor& output, const Tensors& inputs, const BackwardOptions& options) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].requires_grad()) {
      fail("grad: input ", i, " needs no gradient: call set_requires_grad() before using it");
    }
  }
  return run("grad", output, &inputs, options);
}

}  // namespace encore
