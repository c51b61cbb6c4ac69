#include <algorithm>
#include <utility>

#include <encore/autograd/internal/keep/budget.h>
#include <encore/autograd/internal/node.h>
#include <encore/autograd/internal/saved/value.h>
#include <encore/core/internal/thread_state.h>

namespace encore::internal {
namespace {

/// Destroying a chain of nodes through their destructors would recurse once for each.
void release_in_a_loop(SmallVector<Edge>& edges) {
  if (edges.empty()) return;
  SmallVector<std::shared_ptr<Node>> pending;
  const auto take_sources = [&](SmallVector<Edge>& from) {
    for (Edge& edge : from) {
      if (edge.source.use_count() == 1) pending.push_back(std::move(edge.source));
      edge.source.reset();
    }
    from = SmallVector<Edge>();
  };
  take_sources(edges);
  while (!pending.empty()) {
    const std::shared_ptr<Node> node = std::move(pending.back());
    pending.pop_back();
    if (node.use_count() > 1) continue;
    node->release_values();
    take_sources(node->inputs);
  }
}

}  // namespace

Node::Node(std::unique_ptr<const Op> operation, int64_t forward_flops, bool is_differentiable)
    : op(std::move(operation)),
      sequence(counters.next_sequence++),
      flops(forward_flops),
      joined_(is_differentiable) {
  if (is_differentiable) ++counters.created_nodes;
}

Node::~Node() {
  release_values();
  release_in_a_loop(inputs);
  if (joined_) ++counters.destroyed_nodes;
}

void Node::join_tape() {
  if (!joined_ && !joined_.exchange(true)) ++counters.created_nodes;
}

void Node::release_values() {
  if (recipe) withdraw(*recipe);
  recipe.reset();
  for (Edge& edge : inputs) edge.value.reset();
  for (Output& output : outputs) output.value.reset();
}

void Node::use_up() {
  release_values();
  op.reset();
  release_in_a_loop(inputs);
  for (Output& output : outputs) output.hooks.clear();
  is_replayable = is_cheap = keeps_input_instead = false;
}

size_t first_sharing(const Tensors& tensors, const Tensor& x) {
  const auto shares = [&](const Tensor& other) {
    return other.defined() && data_of(other).storage == data_of(x).storage;
  };
  return std::ranges::find_if(tensors, shares) - tensors.begin();
}

Tensors run_forward(const Op& op, const Tensors& inputs, std::atomic<int64_t>* called_flops) {
  const RestoreThreadState restore;
  thread_state().enter_op(&inputs, called_flops);
  Tensors outputs = op.forward(inputs);
  if (outputs.empty()) fail(op.name(), ": forward returned no tensor");
  for (Tensor& output : outputs) {
    if (!output.defined()) fail(op.name(), ": forward returned an undefined tensor");
    if (!is_only_handle(output) || data_of(output).autograd) output = output.detach();
  }
  return outputs;
}

void fail_reads_grew(const Node& reader) {
  fail(reader.op->name(), ": its reads() grew when its needs shrank");
}

void fail_tape_used() {
  fail("the tape was used up by an earlier backward pass: give that pass {.retain_tape = true}, ",
       "or detach() values that are carried from one step to the next");
}

}  // namespace encore::internal
