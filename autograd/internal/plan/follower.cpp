#include <algorithm>
#include <utility>

#include <encore/autograd/internal/plan/follower.h>

namespace encore::internal {
namespace {

void set_unwanted(Value& value, bool is_unwanted) {
  value.is_unwanted = is_unwanted;
  settle(value);
}

std::string in_words(const TapeGraph::Op& op, const std::vector<int64_t>& bytes) {
  std::string text = message(op.name, " of ", op.flops, " FLOPs, from values [");
  for (const int64_t& input : op.inputs)
    text += message(&input == op.inputs.data() ? "" : ", ", input);
  text += "] to [";
  for (const int64_t& each : bytes) text += message(&each == bytes.data() ? "" : ", ", each);
  return text + "] bytes";
}

}  // namespace

Follower::Follower(std::shared_ptr<const TapePlan> plan, const StepValues& values)
    : plan_(std::move(plan)), values_(values), keep_(plan_->keep), starts_(plan_->spans) {
  std::ranges::sort(keep_);
  std::erase_if(starts_, [](const TapePlan::Span& span) { return span.first == span.last; });
  ends_ = starts_;
  std::ranges::sort(starts_, {}, &TapePlan::Span::first);
  std::ranges::sort(ends_, {}, &TapePlan::Span::last);
}

Value* Follower::find(int64_t id) const {
  return values_[id] && values_[id]->maker != nullptr ? values_[id].get() : nullptr;
}

std::string Follower::note_recorded(const Node& node) {
  const TapeGraph::Op op = outline_of(node, values_);
  if (const TapeGraph& graph = plan_->graph; !graph.ops.empty()) {
    if (node.id >= std::ssize(graph.ops))
      return message("it has ", graph.ops.size(), " ops, but the tape goes on with ", op.name);
    const TapeGraph::Op& planned = graph.ops[node.id];
    std::vector<int64_t> bytes, planned_bytes;
    for (const int64_t id : op.outputs) bytes.push_back(values_[id] ? values_[id]->bytes : 0);
    for (const int64_t id : planned.outputs) planned_bytes.push_back(graph.values[id].bytes);
    if (op.name != planned.name || op.flops != planned.flops || op.inputs != planned.inputs ||
        bytes != planned_bytes) {
      return message("its op ", node.id, " is ", in_words(planned, planned_bytes),
                     ", but the tape's is ", in_words(op, bytes));
    }
  }
  const bool is_replayable = plan_->graph.ops.empty() || plan_->graph.ops[node.id].is_replayable;
  for (const int64_t id : op.outputs) {
    if (!values_[id]) continue;
    Value& value = *values_[id];
    value.is_planned = true;
    node.recipe->is_relied_on = is_replayable && !node.recipe->has_lost_input;
    const bool is_kept = std::ranges::binary_search(keep_, id) || !node.recipe->is_relied_on;
    set_extra_claim(value, is_kept);
    set_unwanted(value, !is_kept);
  }
  return {};
}

std::string Follower::begin_pass(int64_t ops) {
  if (const int64_t planned = std::ssize(plan_->graph.ops); planned > 0 && planned != ops)
    return message("it has ", planned, " ops, but the tape ends after ", ops);
  const int64_t count = std::ssize(values_);
  std::vector<bool> has_span(count);
  for (const int64_t id : keep_) {
    if (id < 0 || id >= count) return message("it keeps value ", id, ", but the tape has ", count);
  }
  for (const auto& [id, first, last] : plan_->spans) {
    if (id < 0 || id >= count)
      return message("it has a span for value ", id, ", but the tape has ", count);
    if (first < last || last < 0 || last >= ops) {
      return message("a span of value ", id, " goes from op ", first, " to op ", last,
                     ", but backward goes from ", ops - 1, " down to 0");
    }
    has_span[id] = true;
  }
  for (int64_t id = 0; id < count; ++id) {
    Value* const value = find(id);
    if (value == nullptr || has_span[id]) continue;
    set_unwanted(*value, false);
    set_extra_claim(*value, false);
  }
  return {};
}

void Follower::before_rebuild(int64_t op) {
  for (; !starts_.empty() && starts_.back().first >= op; starts_.pop_back()) {
    Value* const value = find(starts_.back().value);
    if (value == nullptr) continue;
    set_unwanted(*value, false);
    set_extra_claim(*value, true);
  }
  for (; !ends_.empty() && ends_.back().last >= op; ends_.pop_back()) {
    if (Value* value = find(ends_.back().value))
      set_extra_claim(*ending_.emplace_back(value), false);
  }
}

void Follower::before_backward() {
  for (Value* value : std::exchange(ending_, {})) {
    if (value->held && value->pool->can_rebuild(*value)) set_unwanted(*value, true);
    if (!value->held) value->is_unwanted = true;
  }
}

void Follower::stop() {
  for (const std::shared_ptr<Value>& value : values_) {
    if (!value) continue;
    value->is_planned = false;
    if (value->maker != nullptr) value->maker->is_relied_on = false;
    set_unwanted(*value, false);
  }
}

}  // namespace encore::internal
