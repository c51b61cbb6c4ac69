#include <algorithm>
#include <utility>

#include <encore/autograd/internal/ids.h>
#include <encore/autograd/internal/plan/graph_writer.h>
#include <encore/core/memory.h>

namespace encore::internal {
namespace {

constexpr size_t usual_look = 32;

/// Adds the id of a value that has bytes and is this step's, unless it is there.
void add_id(std::vector<int64_t>& ids, const Value* value, const StepValues& values) {
  if (value == nullptr || value->id < 0 || value->id >= std::ssize(values)) return;
  if (values[value->id].get() != value) return;
  if (const auto place = std::ranges::lower_bound(ids, value->id);
      place == ids.end() || *place != value->id)
    ids.insert(place, value->id);
}

bool is_replayable(const Recipe& recipe) {
  return !recipe.has_lost_input && std::ranges::all_of(recipe.node.inputs, [](const Edge& edge) {
    return !edge.value || edge.value->pool != nullptr || edge.value->is_ready();
  });
}

}  // namespace

TapeGraph::Op outline_of(const Node& node, const StepValues& values) {
  TapeGraph::Op op{std::string(node.op->name()), std::string(text_of(node.label)), node.flops};
  for (const Edge& edge : node.inputs) add_id(op.inputs, edge.value.get(), values);
  for (size_t i = 0; i < node.outputs.size(); ++i)
    op.outputs.push_back(node.first_output_id + static_cast<int64_t>(i));
  return op;
}

GraphWriter::GraphWriter(Pool& pool, const StepValues& values)
    : pool_(pool), values_(values), foreign_bytes_(pool.bytes()) {
  for (const std::shared_ptr<Value>& value : values)
    foreign_bytes_ -= value && value->held ? value->bytes : 0;
}

void GraphWriter::look_at_hands(size_t count) {
  const auto is_gone = [&](InHand& each) {
    const Value& value = *values_[each.id];
    const bool is_in_hand = value.storage.use_count() > (value.held ? 1 : 0);
    const int64_t loose = is_in_hand && !value.held ? value.bytes : 0;
    loose_bytes_ += loose - std::exchange(each.loose_bytes, loose);
    if (!is_in_hand && graph_.backward.empty())
      graph_.values[each.id].released_at = std::ssize(graph_.ops);
    return !is_in_hand;
  };
  const auto look = [&](size_t index) {
    if (!is_gone(in_hand_[index])) return;
    in_hand_[index] = in_hand_.back();
    in_hand_.pop_back();
  };
  for (size_t i = in_hand_.size(), left = count; i > 0 && left > 0; --left) look(--i);
  for (size_t left = count; left > 0 && in_hand_.size() > count; --left)
    look(++turn_ % in_hand_.size());
}

int64_t GraphWriter::other_bytes(int64_t live_bytes) {
  look_at_hands(usual_look);
  return live_bytes - (pool_.bytes() - foreign_bytes_) - loose_bytes_;
}

int64_t GraphWriter::other_bytes_now() {
  return other_bytes(memory_stats(pool_.device()).live_bytes);
}

void GraphWriter::note_allocation(int64_t live_bytes) {
  if (peak_ != nullptr) *peak_ = std::max(*peak_, other_bytes(live_bytes));
}

void GraphWriter::measure_into(int64_t* peak) {
  *peak = other_bytes_now();
  peak_ = peak;
}

void GraphWriter::begin_op() {
  if (peak_ != &op_peak_) return;
  forward_peak_ = std::max(forward_peak_, op_peak_);
  op_start_ = op_peak_ = other_bytes_now();
  has_watched_op_ = true;
}

void GraphWriter::note_recorded(const Node& node) {
  if (peak_ != &op_peak_) return;
  // The step may have begun outside the budget.
  while (std::ssize(graph_.values) < node.first_output_id) {
    if (graph_.ops.empty()) graph_.ops.emplace_back();
    graph_.ops.back().outputs.push_back(std::ssize(graph_.values));
    graph_.values.push_back({.op = std::ssize(graph_.ops) - 1});
  }
  graph_.ops.resize(node.id);
  TapeGraph::Op op = outline_of(node, values_);
  int64_t made = 0;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const int64_t id = op.outputs[i], bytes = values_[id] ? values_[id]->bytes : 0;
    const Layout& layout = node.outputs[i].layout;
    graph_.values.push_back({node.id, bytes, layout.shape, layout.dtype});
    if (bytes > 0) in_hand_.push_back({id});
    if (bytes == 0) graph_.values.back().released_at = node.id + 1;
    made += bytes;
  }
  graph_.ops.push_back(std::move(op));
  TapeGraph::Op& added = graph_.ops.back();
  if (!std::exchange(has_watched_op_, false)) {  // the first has run before there is a writer
    op_start_ = other_bytes_now();
    op_peak_ = op_start_ + made;
  }
  added.own_bytes = std::max(op_peak_ - op_start_, made);
  added.forward_bytes = std::max(std::exchange(forward_peak_, 0), op_peak_);
  op_peak_ = 0;
}

void GraphWriter::begin_pass() {
  look_at_hands(in_hand_.size());
  peak_ = nullptr;
  for (size_t id = 0; id < graph_.values.size(); ++id) {
    if (values_[id] && values_[id]->maker != nullptr)
      graph_.ops[graph_.values[id].op].is_replayable = is_replayable(*values_[id]->maker);
  }
  graph_.spare_bytes = pool_.spare_pins().idle_bytes();
}

void GraphWriter::before_rebuild(const Node& node) {
  peak_ = nullptr;
  TapeGraph::Backward& stage = graph_.backward.emplace_back();
  stage.op = node.id;
  if (node.recipe && node.recipe->has_lost_input) graph_.ops[node.id].is_replayable = false;
  for (const Value* value : node.recipe ? node.recipe->read : SmallVector<Value*>())
    add_id(stage.reads, value, values_);
  stage.before_bytes = other_bytes_now();
}

}  // namespace encore::internal
