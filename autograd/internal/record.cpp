#include <algorithm>
#include <utility>

#include <encore/autograd/internal/claims.h>
#include <encore/autograd/internal/record.h>
#include <encore/autograd/internal/region.h>
#include <encore/autograd/policy.h>

namespace encore::internal {
namespace {

bool policy_is_cheap() { return current_policy() == Policy::cheap; }

bool needs_grad(const Tensor& x) { return x.defined() && x.requires_grad(); }

/// Positions, masks and casts of frozen weights need no gradient, but are worth dropping too.
bool deserves_recipe(const Op& op, const Tensors& inputs) {
  if (!current_region() && !policy_is_cheap() && !current_policy().budget_bytes()) return false;
  return inputs.empty() || (op.kind() == Op::Kind::cast && is_parameter(inputs[0]));
}

void connect(Edge& edge, const Tensor& input) {
  if (!input.defined()) return;
  const TensorData& tensor = data_of(input);
  edge.shape = tensor.layout.shape;
  edge.dtype = tensor.layout.dtype;
  edge.device = tensor.storage->device();
  if (const AutogradData* data = tensor.autograd.get()) {
    edge.source = data->node;
    edge.index = data->index;
    edge.needs_grad = data->requires_grad;
    if (edge.needs_grad && !edge.source) edge.leaf = input;
  }
}

/// Whether running the edge's source again would give `value`.
bool has_recipe(const Edge& edge, const Tensor& value) {
  return edge.source && edge.source->is_replayable &&
         edge.source->outputs[edge.index].version == data_of(value).storage->version();
}

bool rule_keeps(const Region& region, const Node& node, size_t index) {
  const Layout& layout = node.outputs[index].layout;
  const int64_t bytes = layout.shape.numel() * size_of(layout.dtype);
  return region.keep && region.keep({node.op->name(), node.flops, bytes, text_of(node.label)});
}

/// Leaves an output of a replayable node to the innermost open region that drops it, or else to
/// the policy. False if none does.
bool leave_to_replay(Node& node, size_t index) {
  Output& output = node.outputs[index];
  const auto leave = [&](int depth) {
    output.home_depth = std::min(output.home_depth, depth);
    node.join_tape();
    return true;
  };
  for (const Region* region = current_region().get(); region; region = region->parent.get()) {
    if (!region->is_open || !region->contains(node)) continue;
    if (!rule_keeps(*region, node, index)) return leave(region->depth);
  }
  return node.is_cheap && policy_is_cheap() && leave(0);
}

/// Whether a node may pin `value` only so that its own outputs can be dropped.
bool is_free_to_pin(const Edge& edge, const Tensor& value, const Tensor& result) {
  constexpr int64_t small_share = 4;
  return edge.leaf.defined() || is_parameter(value) ||
         (edge.source && edge.source->outputs[edge.index].is_kept) ||
         data_of(value).storage->bytes() <= result.bytes() / small_share;
}

/// Whether the node's outputs can be rebuilt without a product, from what is kept anyway.
bool could_be_cheap(const Node& node, const Tensors& inputs, const Tensor& result) {
  if (node.flops > 0) return false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Edge& edge = node.inputs[i];
    if (!edge.is_present() || edge.pin) continue;
    if (has_recipe(edge, inputs[i]) && edge.source->is_cheap) continue;
    if (node.region || !is_free_to_pin(edge, inputs[i], result)) return false;
  }
  return true;
}

void secure_inputs(Node& node, const Tensors& inputs, const Reads& reads) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    Edge& edge = node.inputs[i];
    if (edge.is_present() && !edge.pin && reads.has_input(i)) secure(edge, inputs[i]);
  }
}

void secure_outputs(Node& node, const Tensors& outputs, const Reads& reads) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!reads.has_output(i) || (node.is_replayable && leave_to_replay(node, i))) continue;
    node.outputs[i].pin = Pin(outputs[i]);
    node.outputs[i].is_kept = true;
  }
}

void keep_for_regions(const std::shared_ptr<Node>& node, const Tensors& inputs,
                      const Tensors& outputs, const Reads& reads) {
  node->region = current_region();
  secure_inputs(*node, inputs, node->region ? Reads::everything() : reads);
  node->is_cheap = policy_is_cheap() && could_be_cheap(*node, inputs, outputs[0]);
  if (node->is_cheap) secure_inputs(*node, inputs, Reads::everything());
  node->is_replayable = node->region || node->is_cheap;
  secure_outputs(*node, outputs, reads);
  if (node->region && node->op->kind() == Op::Kind::norm) {
    current_region()->last_norm = node;
    current_region()->last_norm_input = inputs[0].detach();
  }
}

/// Of the open regions, a budget heeds only what their rules ask to keep.
void keep_for_budget(Node& node, const Tensors& inputs, const Tensors& outputs,
                     const Reads& reads) {
  add_recipe(node, inputs, outputs, reads);
  for (const Region* region = current_region().get(); region; region = region->parent.get()) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!rule_keeps(*region, node, i)) continue;
      const std::lock_guard lock(budget_mutex());
      node.recipe->outputs[i]->is_favoured = true;
    }
  }
}

void inherit_budget(Node& node) {
  for (const Edge& edge : node.inputs) {
    if (edge.source && edge.source->budget)
      node.budget = std::min(*edge.source->budget, node.budget.value_or(INT64_MAX));
  }
}

}  // namespace

void secure(Edge& edge, const Tensor& value) {
  if (has_recipe(edge, value) &&
      (edge.source->keeps_input_instead || leave_to_replay(*edge.source, edge.index))) {
    return;
  }
  edge.pin = Pin(value);
  if (edge.source && policy_is_cheap()) edge.source->outputs[edge.index].is_kept = true;
}

void record(std::unique_ptr<const Op> op, int64_t flops, Label label, const Tensors& inputs,
            Tensors& outputs) {
  const bool differentiable =
      std::ranges::any_of(inputs, needs_grad) &&
      std::ranges::any_of(outputs, [](const Tensor& y) { return is_floating(y.dtype()); });
  if (!differentiable && !deserves_recipe(*op, inputs)) return;

  auto node = make_small<Node>(std::move(op), flops, differentiable);
  node->label = std::move(label);
  Needs needs;
  node->inputs.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    connect(node->inputs.emplace_back(), inputs[i]);
    needs.push_back(node->inputs[i].needs_grad);
  }
  node->outputs.reserve(outputs.size());
  for (const Tensor& output : outputs) node->outputs.emplace_back(output);

  const Reads reads = differentiable ? node->op->reads(needs) : Reads();
  node->budget = current_policy().budget_bytes();
  if (node->budget) {
    keep_for_budget(*node, inputs, outputs, reads);
  } else {
    keep_for_regions(node, inputs, outputs, reads);
    inherit_budget(*node);
  }

  for (size_t i = 0; i < outputs.size(); ++i) {
    AutogradData& data = *(data_of(outputs[i]).autograd = make_small<AutogradData>());
    data.node = i + 1 < outputs.size() ? node : std::exchange(node, nullptr);
    data.index = i;
    data.requires_grad = differentiable && is_floating(outputs[i].dtype());
  }
}

}  // namespace encore::internal
