#include <algorithm>
#include <utility>

#include <encore/autograd/internal/claims.h>
#include <encore/autograd/internal/node.h>
#include <encore/autograd/internal/observation.h>
#include <encore/core/internal/thread_state.h>

namespace encore::internal {
namespace {

std::atomic<uint64_t> sequence_counter{0};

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
    node->recipe.reset();
    take_sources(node->inputs);
  }
}

}  // namespace

const Tensor& Pin::get(const Op& reader) const {
  if (has_changed()) fail_changed(reader, value_.shape());
  return value_;
}

Output::Output(const Tensor& value)
    : storage(data_of(value).storage),
      layout(data_of(value).layout),
      device(value.device()),
      version(data_of(value).storage->version()) {}

Tensor Output::find() const {
  std::shared_ptr<Storage> alive = storage.lock();
  return alive && alive->version() == version ? make_tensor(std::move(alive), layout) : Tensor();
}

Node::Node(std::unique_ptr<const Op> operation, int64_t forward_flops, bool is_differentiable)
    : op(std::move(operation)),
      sequence(sequence_counter++),
      flops(forward_flops),
      joined_(is_differentiable) {
  if (is_differentiable) ++counters().created_nodes;
}

Node::~Node() {
  recipe.reset();
  release_in_a_loop(inputs);
  if (joined_) ++counters().destroyed_nodes;
}

void Node::join_tape() {
  if (!joined_ && !joined_.exchange(true)) ++counters().created_nodes;
}

void Node::use_up() {
  recipe.reset();
  op.reset();
  release_in_a_loop(inputs);
  for (Output& output : outputs) {
    output.pin = {};
    output.hooks.clear();
  }
  is_replayable = is_cheap = keeps_input_instead = false;
}

uint64_t next_sequence() { return sequence_counter; }

Tensors run_forward(const Op& op, const Tensors& inputs) {
  const RestoreThreadState restore;
  thread_state().enter_op();
  Tensors outputs = op.forward(inputs);
  if (outputs.empty()) fail(op.name(), ": forward returned no tensor");
  for (Tensor& output : outputs) {
    if (!output.defined()) fail(op.name(), ": forward returned an undefined tensor");
    if (!is_only_handle(output) || data_of(output).autograd) output = output.detach();
  }
  return outputs;
}

Tensors run_replay(const Node& node, const Tensors& inputs, const Node& reader) {
  Observation* const observation = Observation::of_ops();
  const OpInfo info{Phase::replay, node.op->name(), text_of(node.label), reader.op->name()};
  if (observation != nullptr) observation->begin(info);
  Tensors outputs = run_forward(*node.op, inputs);
  ++counters().replayed_nodes;
  counters().recomputed_flops += node.flops;
  const auto shape_of = [](const Output& output) -> const Shape& { return output.layout.shape; };
  if (!std::ranges::equal(outputs, node.outputs, {}, &Tensor::shape, shape_of))
    fail(node.op->name(), ": forward gave other shapes when replayed; an op must be pure");
  if (observation != nullptr) observation->end(info, node.flops);
  return outputs;
}

void fail_changed(const Op& reader, const Shape& shape) {
  fail(reader.name(), ": a tensor of shape ", shape, " that its gradient needs was ",
       "changed in place after forward; run backward before changing it, or run forward again");
}

void fail_tape_used() {
  fail("the tape was used up by an earlier backward pass: give that pass {.retain_tape = true}, ",
       "or detach() values that are carried from one step to the next");
}

}  // namespace encore::internal
