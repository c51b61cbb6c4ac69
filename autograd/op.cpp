#include <encore/autograd/internal/ids.h>
#include <encore/autograd/internal/interception.h>
#include <encore/autograd/internal/keep/budget.h>
#include <encore/autograd/internal/node.h>
#include <encore/autograd/internal/observation.h>
#include <encore/autograd/internal/pass.h>
#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/task_lock.h>

namespace encore {
namespace {

void check_one_device(const Op& op, const Tensors& inputs) {
  const Tensor* first = nullptr;
  for (const Tensor& input : inputs) {
    if (!input.defined()) continue;
    if (first == nullptr) first = &input;
    if (input.device() != first->device()) {
      fail(op.name(), ": the inputs are on ", first->device(), " and ", input.device(),
           ": move one with to(device)");
    }
  }
}

Tensors run_and_record(std::unique_ptr<const Op> op, const Tensors& inputs) {
  const internal::ThreadState& caller = internal::thread_state();
  if (internal::BudgetScope* budget = internal::BudgetScope::current()) budget->begin_op(inputs);
  internal::Observation* const observation = internal::Observation::of_ops();
  const internal::Label label = observation != nullptr ? observation->label(inputs) : nullptr;
  const auto info = [&] { return OpInfo{Phase::forward, op->name(), internal::text_of(label)}; };
  if (observation != nullptr) observation->tell(&Observer::on_begin, info());
  std::atomic<int64_t> called = 0;
  Tensors outputs = internal::run_forward(*op, inputs, &called);
  const int64_t stated = op->flops(inputs), flops = stated > 0 ? stated : called.load();
  if (observation != nullptr && flops == 0) observation->note_outputs(inputs, outputs);
  if (flops > 0 && !caller.inside_op) internal::counters.forward_flops += flops;
  if (flops > 0 && caller.called_flops != nullptr) *caller.called_flops += flops;
  if (caller.detect_anomaly && !inputs.empty()) {
    for (size_t i = 0; i < std::min(outputs.size(), op->first_private_output()); ++i) {
      internal::check_finite(*op, "output", i, outputs[i]);
    }
  }
  if (caller.tap != nullptr) {
    const internal::TaskLock lock;
    caller.tap->on_op(*op, inputs, outputs);
  }
  internal::Node* const node =
      caller.grad_enabled ? internal::record(op, flops, label, inputs, outputs) : nullptr;
  if (node != nullptr) node->states_flops = stated > 0;
  if (observation != nullptr && node != nullptr) {
    const internal::Description recorded(*node, outputs);
    observation->tell(&Observer::on_end, recorded.op(Phase::forward), flops);
  } else if (observation != nullptr) {
    observation->tell(&Observer::on_end, info(), flops);
  }
  return outputs;
}

void check_position(const internal::Node& node, std::string_view role, size_t index, size_t count) {
  if (index >= count)
    fail(node.op->name(), ": backward asks for ", role, " ", index, ", but the op has ", count);
}

const internal::Edge& edge_of(const internal::Node& node, size_t input) {
  check_position(node, "input", input, node.inputs.size());
  return node.inputs[input];
}

}  // namespace

Tensor BackwardArgs::grad(size_t output) const {
  check_position(node_, "output", output, grads_.size());
  if (grads_[output].defined()) return grads_[output];
  const internal::Output& absent = node_.outputs[output];
  return internal::filled(absent.layout.shape, 0, absent.layout.dtype, absent.device);
}

const Tensor& BackwardArgs::input(size_t index) const {
  if (edge_of(node_, index).is_present() && !values_[index].defined()) {
    fail(node_.op->name(), ": backward uses input ", index, ", which the op's reads() leaves out");
  }
  return values_[index];
}

const Tensor& BackwardArgs::output(size_t index) const {
  check_position(node_, "output", index, grads_.size());
  const Tensor& value = values_[node_.inputs.size() + index];
  if (!value.defined()) {
    fail(node_.op->name(), ": backward uses output ", index, ", which the op's reads() leaves out");
  }
  return value;
}

bool BackwardArgs::add_in_place(size_t input, DType dtype,
                                const std::function<void(const Tensor&)>& add) const {
  if (!needs(input)) return false;
  const internal::Edge& own = node_.inputs[input];
  const internal::Edge& edge = dtype == own.layout.dtype ? own : totals_.behind_cast(own);
  return edge.layout.dtype == dtype && totals_.add_in_place(edge, add);
}

DType BackwardArgs::grad_dtype(size_t input) const {
  return needs(input) ? totals_.behind_cast(node_.inputs[input]).layout.dtype : dtype(input);
}

const Shape& BackwardArgs::shape(size_t input) const { return edge_of(node_, input).layout.shape; }
DType BackwardArgs::dtype(size_t input) const { return edge_of(node_, input).layout.dtype; }

Device BackwardArgs::device(size_t input) const {
  const internal::Edge& edge = edge_of(node_, input);
  if (!edge.is_present()) fail(node_.op->name(), ": input ", input, " is absent");
  return *edge.device;
}

int64_t Op::backward_flops(int64_t forward_flops, const Needs& needs) const {
  return forward_flops * needs.count(2);
}

Tensors apply_op(std::unique_ptr<const Op> op, const Tensors& inputs) {
  if (!op) fail("apply_op: the op is null");
  check_one_device(*op, inputs);
  const internal::InputCaster* caster = internal::thread_state().caster;
  if (caster == nullptr) return run_and_record(std::move(op), inputs);
  Tensors casts = inputs;
  caster->cast_inputs(*op, casts);
  return run_and_record(std::move(op), casts);
}

}  // namespace encore
