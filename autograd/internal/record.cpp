#include <algorithm>
#include <utility>

#include <encore/autograd/internal/ids.h>
#include <encore/autograd/internal/keep/budget.h>
#include <encore/autograd/internal/keep/rule.h>
#include <encore/autograd/internal/node.h>
#include <encore/autograd/policy.h>
#include <encore/core/internal/thread_state.h>

namespace encore::internal {
namespace {

bool needs_grad(const Tensor& x) { return x.defined() && x.requires_grad(); }

/// Positions, masks and casts of frozen weights need no gradient, but are worth dropping too.
bool deserves_recipe(const Op& op, const Tensors& inputs) {
  const Policy policy = current_policy();
  if (!thread_state().region && policy != Policy::cheap && !policy.budget_bytes()) return false;
  return inputs.empty() || (op.kind() == Op::Kind::cast && is_parameter(inputs[0]));
}

/// A budget follows the gradient. So a constant that was made under one carries it nowhere.
std::optional<int64_t> inherited_budget(const Node& node) {
  std::optional<int64_t> least;
  for (const Edge& edge : node.inputs) {
    if (edge.needs_grad && edge.source && edge.source->budget)
      least = std::min(*edge.source->budget, least.value_or(INT64_MAX));
  }
  return least;
}

}  // namespace

Edge::Edge(const Tensor& input) {
  if (!input.defined()) return;
  const TensorData& tensor = data_of(input);
  layout = tensor.layout;
  device = tensor.storage->device();
  if (const AutogradData* data = tensor.autograd.get()) {
    source = data->node;
    index = data->index;
    needs_grad = data->requires_grad;
    if (needs_grad && !source) leaf = input;
  }
}

Node* record(std::unique_ptr<const Op>& op, int64_t flops, const Label& label,
             const Tensors& inputs, Tensors& outputs) {
  const bool differentiable =
      std::ranges::any_of(inputs, needs_grad) &&
      std::ranges::any_of(outputs, [](const Tensor& y) { return is_floating(y.dtype()); });
  if (!differentiable && !deserves_recipe(*op, inputs)) return nullptr;

  auto node = make_small<Node>(std::move(op), flops, differentiable);
  node->label = label;
  Needs needs;
  node->inputs.reserve(inputs.size());
  for (const Tensor& input : inputs) needs.push_back(node->inputs.emplace_back(input).needs_grad);
  node->outputs.reserve(outputs.size());
  for (const Tensor& output : outputs) node->outputs.emplace_back(output);
  number(*node, inputs, outputs);

  const Reads reads = differentiable ? node->op->reads(needs) : Reads();
  const std::optional<int64_t> budget = current_policy().budget_bytes();
  node->budget = budget ? budget : inherited_budget(*node);
  const auto is_elsewhere = [&](const Tensor& y) { return y.device() != outputs[0].device(); };
  const auto keep =
      budget && std::ranges::none_of(outputs, is_elsewhere) ? keep_within_budget : keep_by_rule;
  keep(node, inputs, outputs, reads);
  if (BudgetScope* scope = BudgetScope::current()) scope->note_recorded(*node);

  Node* const recorded = node.get();
  for (size_t i = 0; i < outputs.size(); ++i) {
    AutogradData& data = *(data_of(outputs[i]).autograd = make_small<AutogradData>());
    data.node = i + 1 < outputs.size() ? node : std::exchange(node, nullptr);
    data.index = i;
    data.requires_grad = differentiable && is_floating(outputs[i].dtype());
  }
  return recorded;
}

}  // namespace encore::internal
