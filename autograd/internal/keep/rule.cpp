#include <algorithm>
#include <utility>

#include <encore/autograd/internal/ids.h>
#include <encore/autograd/internal/keep/rule.h>
#include <encore/autograd/internal/saved/value.h>
#include <encore/autograd/policy.h>
#include <encore/core/internal/task_lock.h>

namespace encore::internal {
namespace {

bool policy_is_cheap() { return current_policy() == Policy::cheap; }

/// Whether running the edge's source again would give `input`.
bool can_replay(const Edge& edge, const Tensor& input) {
  return edge.source && edge.source->is_replayable &&
         edge.source->outputs[edge.index].version == data_of(input).storage->version();
}

/// Leaves an output of a replayable node to the innermost open region that drops it, or else to
/// the policy. False if none does. So an inner region never pins what an outer one would release.
bool leave(Node& node, size_t index) {
  Region* region = thread_state().region;
  while (region && !(region->is_open && region->contains(node) && !region->keeps(node, index)))
    region = region->parent.get();
  if (region == nullptr && !(node.is_cheap && policy_is_cheap())) return false;
  int& home_depth = node.outputs[index].home_depth;
  home_depth = std::min(home_depth, region != nullptr ? region->depth : 0);
  node.join_tape();
  return true;
}

void pin_or_leave(Edge& edge, const Tensor& input) {
  if (can_replay(edge, input) &&
      (edge.source->keeps_input_instead || leave(*edge.source, edge.index))) {
    return;
  }
  edge.value = pin(input);
  if (edge.source && policy_is_cheap()) edge.source->outputs[edge.index].is_kept = true;
}

void pin_or_leave_inputs(Node& node, const Tensors& inputs, const Reads& reads) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    Edge& edge = node.inputs[i];
    if (edge.is_present() && !edge.value && reads.has_input(i)) pin_or_leave(edge, inputs[i]);
  }
}

bool is_kept_anyway(const Edge& edge, const Tensor& input) {
  return edge.leaf.defined() || is_parameter(input) ||
         (edge.source && edge.source->outputs[edge.index].is_kept);
}

/// Whether the node's outputs can be rebuilt without a product, from what is kept anyway
/// and from small inputs, which it would pin only for that.
bool could_be_cheap(const Node& node, const Tensors& inputs, const Tensor& result) {
  if (node.flops > 0) return false;
  int64_t pinned = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Edge& edge = node.inputs[i];
    if (!edge.is_present() || edge.value) continue;
    if (can_replay(edge, inputs[i]) && edge.source->is_cheap) continue;
    if (node.region) return false;
    const int64_t bytes = is_kept_anyway(edge, inputs[i]) ? 0 : data_of(inputs[i]).storage->bytes();
    pinned += bytes;
    if (bytes > result.bytes() / 4 || pinned > result.bytes() / 4 * 3) return false;
  }
  return true;
}

}  // namespace

bool Region::contains(const Node& node) const {
  const Region* inner = node.region.get();
  while (inner != nullptr && inner->depth > depth) inner = inner->parent.get();
  return inner == this;
}

bool Region::keeps(const Node& node, size_t index) {
  if (!keep) return false;
  const auto [answer, is_new] = answers.try_emplace({node.sequence, index});
  if (is_new) answer->second = keep(Description(node).output(index));
  return answer->second;
}

void keep_by_rule(const std::shared_ptr<Node>& node, const Tensors& inputs, const Tensors& outputs,
                  const Reads& reads) {
  Region* const region = thread_state().region;
  const bool is_cheap_policy = policy_is_cheap();
  const TaskLock lock(region != nullptr || is_cheap_policy);
  if (region != nullptr) node->region = region->shared_from_this();
  pin_or_leave_inputs(*node, inputs, region != nullptr ? Reads::everything() : reads);
  node->is_cheap = is_cheap_policy && could_be_cheap(*node, inputs, outputs[0]);
  if (node->is_cheap) pin_or_leave_inputs(*node, inputs, Reads::everything());
  node->is_replayable = region != nullptr || node->is_cheap;
  for (size_t i = 0; i < outputs.size(); ++i) {
    Output& output = node->outputs[i];
    if (node->is_replayable) output.storage = data_of(outputs[i]).storage;
    output.is_kept = reads.has_output(i) && !(node->is_replayable && leave(*node, i));
    if (output.is_kept) output.value = pin(outputs[i]);
  }
  if (region != nullptr && node->op->kind() == Op::Kind::norm) {
    region->last_norm = node;
    region->last_norm_input = inputs[0].detach();
  }
}

void keep_norm_input(Region& closed) {
  const TaskLock lock;
  const std::shared_ptr<Node> norm = closed.last_norm.lock();
  const Tensor input = std::exchange(closed.last_norm_input, {});
  if (!norm || norm->is_used() || norm->outputs[0].storage.expired()) return;
  if (Edge& edge = norm->inputs[0]; !edge.value) {
    if (edge.source->outputs[edge.index].version != data_of(input).storage->version()) return;
    pin_or_leave(edge, input);
  }
  norm->keeps_input_instead = true;
  if (Region* outer = thread_state().region) {
    outer->last_norm = norm;
    outer->last_norm_input = input;
  }
}

}  // namespace encore::internal
