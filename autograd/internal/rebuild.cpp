#include <algorithm>
#include <queue>

#include <encore/autograd/internal/claims.h>
#include <encore/autograd/internal/pool.h>
#include <encore/autograd/internal/rebuild.h>

namespace encore::internal {
namespace {

Tensor input_of(const Node& node, size_t index) {
  const Edge& edge = node.inputs[index];
  if (const Value* value = node.recipe->inputs[index].get())
    return make_tensor(value->held, edge.source->outputs[edge.index].layout);
  return edge.pin ? edge.pin.get(*node.op) : Tensor();
}

/// Makes some values be held, all at once.
///
/// The budget may drop values while it runs. It never drops one that this has made and has yet to
/// read, so this comes to an end.
class Rebuild {
 public:
  Rebuild(const Node& reader, const std::vector<Value*>& wanted)
      : reader_(reader), wanted_(wanted) {}
  ~Rebuild() {
    for (const std::shared_ptr<Value>& value : expected_) {
      value->reads_due = 0;
      value->is_fresh = false;
    }
    for (; !queue_.empty(); queue_.pop()) queue_.top()->is_queued = false;
  }
  Rebuild(const Rebuild&) = delete;
  Rebuild& operator=(const Rebuild&) = delete;

  void run() {
    for (Value* value : wanted_) expect(*value);
    while (!queue_.empty() || queue_makers(wanted_)) {
      Recipe& recipe = *queue_.top();
      if (recipe.is_due() && queue_makers(recipe.inputs)) continue;
      queue_.pop();
      recipe.is_queued = false;
      if (recipe.is_due()) replay(recipe);
      for (const std::shared_ptr<Value>& input : recipe.inputs) {
        if (input && --input->reads_due == 0) input->is_fresh = false;
      }
    }
  }

 private:
  struct IsLater {
    bool operator()(const Recipe* a, const Recipe* b) const {
      return a->node.sequence > b->node.sequence;
    }
  };

  void expect(Value& value) {
    if (value.held && !value.is_alive()) drop(value);  // it was overwritten
    if (value.reads_due++ == 0) expected_.push_back(value.shared_from_this());
  }

  /// Queues the replays that `values` lack. False if they lack none.
  bool queue_makers(const auto& values) {
    std::vector<const Value*> missing;
    const auto note = [&](const auto& value) {
      if (value && !value->held) missing.push_back(&*value);
    };
    std::ranges::for_each(values, note);
    if (missing.empty()) return false;
    while (!missing.empty()) {
      Recipe* maker = missing.back()->maker;
      missing.pop_back();
      if (maker == nullptr) fail_tape_used();
      if (maker->is_queued) continue;
      queue_.push(maker);
      maker->is_queued = true;
      for (const std::shared_ptr<Value>& input : maker->inputs) {
        if (input) expect(*input);
        note(input);
      }
    }
    return true;
  }

  void replay(Recipe& recipe) {
    const Node& node = recipe.node;
    if (recipe.has_lost_input) fail_changed(*reader_.op, node.outputs[0].layout.shape);
    Tensors inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) inputs.push_back(input_of(node, i));
    const Tensors outputs = run_replay(node, inputs, reader_);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Layout& was = node.outputs[i].layout;
      const Layout& is = data_of(outputs[i]).layout;
      Value& value = *recipe.outputs[i];
      if (is.strides != was.strides || is.offset != was.offset || is.dtype != was.dtype ||
          data_of(outputs[i]).storage->bytes() < value.bytes) {
        fail(node.op->name(), ": forward gave another layout when replayed; an op must be pure");
      }
      if (value.maker != &recipe || !value.is_missing) continue;
      restore(value, outputs[i]);
      value.is_fresh = value.reads_due > 0;
    }
  }

  const Node& reader_;
  const std::vector<Value*>& wanted_;
  std::vector<std::shared_ptr<Value>> expected_;
  std::priority_queue<Recipe*, std::vector<Recipe*>, IsLater> queue_;
};

}  // namespace

Tensors gather_values(const Node& node, const Reads& reads) {
  const std::lock_guard lock(budget_mutex());
  const Recipe& recipe = *node.recipe;
  std::vector<Value*> wanted;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (reads.has_input(i) && recipe.inputs[i]) wanted.push_back(recipe.inputs[i].get());
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (reads.has_output(i)) wanted.push_back(recipe.outputs[i].get());
  }
  if (std::ranges::count(wanted, 0, &Value::claims) > 0)
    fail(node.op->name(), ": its reads() grew when its needs shrank");
  Rebuild(node, wanted).run();

  Tensors values;
  for (size_t i = 0; i < node.inputs.size(); ++i)
    values.push_back(reads.has_input(i) ? input_of(node, i) : Tensor());
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    values.push_back(reads.has_output(i)
                         ? make_tensor(recipe.outputs[i]->held, node.outputs[i].layout)
                         : Tensor());
  }
  return values;
}

void drop_rebuilt_outputs(const Node& node) {
  const std::lock_guard lock(budget_mutex());
  for (const std::shared_ptr<Value>& value : node.recipe->outputs) {
    if (value->maker == node.recipe.get() && value->held && value->was_rebuilt &&
        can_rebuild(*value))
      drop(*value);
  }
}

}  // namespace encore::internal
