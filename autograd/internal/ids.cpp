#include <atomic>

#include <encore/autograd/internal/ids.h>
#include <encore/core/internal/task_lock.h>

namespace encore::internal {

struct Numbering {
  /// It differs from that of every other recent step, on any thread. -1 before the first op.
  int32_t step = -1;
  int32_t ops = 0, values = 0;
};

namespace {

bool could_ask(const ThreadState& state) {
  return state.watcher != nullptr || state.region != nullptr || state.reclaimer != nullptr ||
         state.policy.kind != 0;
}

}  // namespace

void open_numbering(bool begins_step) {
  static thread_local constinit Numbering own;
  ThreadState& state = thread_state();
  if (could_ask(state) && state.numbering != nullptr) return;
  state.numbering = &own;
  if (begins_step) own = {};
}

void end_step() {
  const TaskLock lock;
  if (Numbering* numbering = thread_state().numbering) *numbering = {};
}

void number(Node& node, const Tensors& inputs, const Tensors& outputs) {
  static constinit std::atomic<uint32_t> steps{0};
  Numbering* const next = thread_state().numbering;
  if (next == nullptr || !could_ask(thread_state())) return;
  const TaskLock lock;
  if (next->step < 0) next->step = static_cast<int32_t>(steps++ % INT32_MAX);
  node.step = next->step;
  node.id = next->ops++;
  node.first_output_id = next->values;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const size_t input = first_sharing(inputs, outputs[i]);
    const auto sibling = static_cast<int64_t>(first_sharing(outputs, outputs[i]));
    node.outputs[i].base_id = static_cast<int32_t>(
        input < inputs.size() ? id_of(node.inputs[input], node) : node.first_output_id + sibling);
    ++next->values;
  }
}

int64_t id_of(const Edge& input, const Node& reader) {
  const bool is_of_step = input.source && input.source->step == reader.step;
  return is_of_step ? input.source->outputs[input.index].base_id : -1;
}

Description::Description(const Node& node, const Tensors& outputs) : node_(node) {
  for (const Edge& edge : node.inputs) {
    if (const int64_t id = id_of(edge, node); id >= 0) inputs_.push_back(id);
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const Layout& layout = node.outputs[i].layout;
    outputs_.push_back({.op = node.op->name(),
                        .flops = node.flops,
                        .bytes = layout.shape.numel() * size_of(layout.dtype),
                        .module = text_of(node.label),
                        .id = node.id < 0 ? -1 : node.first_output_id + static_cast<int64_t>(i),
                        .shape = layout.shape,
                        .dtype = layout.dtype,
                        .inputs = inputs_,
                        .storage = outputs.empty() ? nullptr : data_of(outputs[i]).storage.get()});
  }
}

}  // namespace encore::internal
