#include <algorithm>
#include <set>
#include <utility>

#include <encore/autograd/internal/ids.h>
#include <encore/autograd/internal/keep/pool.h>
#include <encore/autograd/internal/observation.h>
#include <encore/autograd/internal/saved/rebuild.h>

namespace encore::internal {
namespace {

/// `position` counts the node's inputs, and then its outputs.
Tensor tensor_at(const Node& node, size_t position, const Value* value) {
  if (value == nullptr) return {};
  const size_t inputs = node.inputs.size();
  const Layout& layout =
      position < inputs ? node.inputs[position].layout : node.outputs[position - inputs].layout;
  if (!value->is_ready()) {
    fail(node.op->name(), ": a tensor of shape ", layout.shape, " that its gradient needs was ",
         "changed in place after forward; run backward before changing it, or run forward again");
  }
  return make_tensor(value->held, layout);
}

/// Runs a node's forward again, for the backward of `reader`.
Tensors run_again(const Node& node, const Tensors& inputs, const Node& reader) {
  Observation* const observation = Observation::of_ops();
  const auto tell = [&](auto event, const Tensors& made, auto... flops) {
    if (observation == nullptr) return;
    observation->tell(event, Description(node, made).op(Phase::replay, reader.op->name()),
                      flops...);
  };
  tell(&Observer::on_begin, {});
  Tensors outputs = run_forward(*node.op, inputs);
  ++counters.replayed_nodes;
  counters.recomputed_flops += node.flops;
  const auto is_same = [](const Tensor& made, const Output& recorded) {
    const Layout &is = data_of(made).layout, &was = recorded.layout;
    return is.shape == was.shape && is.strides == was.strides && is.offset == was.offset &&
           is.dtype == was.dtype;
  };
  if (!std::ranges::equal(outputs, node.outputs, is_same))
    fail(node.op->name(),
         ": forward gave other shapes or layouts when replayed; an op must be pure");
  tell(&Observer::on_end, outputs, node.flops);
  return outputs;
}

/// Makes some values be held, all at once.
///
/// A budget may drop values while this runs. It never drops one that this has made and has yet to
/// read, so this comes to an end.
class Rebuild {
 public:
  Rebuild(const Node& reader, std::span<Value* const> wanted, PoolLock& lock)
      : reader_(reader), wanted_(wanted), lock_(lock) {
    expect(wanted_);
  }
  ~Rebuild() {
    lock_.lock();  // in case a replay threw
    finish_with(wanted_);
    for (const auto& [sequence, recipe] : queue_) finish_with(recipe->inputs);
  }
  Rebuild(const Rebuild&) = delete;
  Rebuild& operator=(const Rebuild&) = delete;

  void run() {
    while (!queue_.empty() || queue_makers(wanted_)) {
      Recipe& recipe = *queue_.begin()->second;
      if (recipe.is_due() && queue_makers(recipe.inputs)) continue;
      if (recipe.is_due()) replay(recipe);
      queue_.erase(queue_.begin());
      finish_with(recipe.inputs);
    }
  }

 private:
  static void expect(std::span<Value* const> values) {
    for (Value* value : values) {
      if (value == nullptr || value->claims == 0) continue;
      if (value->held && !value->is_ready() && value->maker != nullptr)
        drop(*value);  // overwritten
    }
    for (Value* value : values) {
      if (value == nullptr || value->pool == nullptr) continue;
      if (++value->reads_due == 1 && value->is_unwanted) settle(*value);
    }
  }

  static void finish_with(std::span<Value* const> values) {
    for (Value* value : values) {
      if (value == nullptr || value->pool == nullptr || --value->reads_due > 0) continue;
      value->is_fresh = false;
      if (value->is_unwanted) settle(*value);
    }
  }

  /// Queues the replays that `values` lack. False if they lack none.
  bool queue_makers(std::span<Value* const> values) {
    SmallVector<const Value*> missing;
    const auto note = [&](const Value* value) {
      if (value != nullptr && !value->held) missing.push_back(value);
    };
    std::ranges::for_each(values, note);
    if (missing.empty()) return false;
    while (!missing.empty()) {
      const Value& value = *missing.back();
      missing.pop_back();
      if (!value.is_missing) fail_reads_grew(reader_);
      if (value.maker == nullptr || value.maker->node.is_used()) fail_tape_used();
      if (!queue_.emplace(value.maker->node.sequence, value.maker).second) continue;
      expect(value.maker->inputs);
      std::ranges::for_each(value.maker->inputs, note);
    }
    return true;
  }

  void replay(Recipe& recipe) {
    const Node& node = recipe.node;
    if (recipe.has_lost_input)
      fail(reader_.op->name(), ": a tensor that its gradient needs was changed in place");
    Tensors inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value* claimed = recipe.inputs[i];
      inputs.push_back(tensor_at(node, i, claimed ? claimed : node.inputs[i].value.get()));
    }
    lock_.unlock();
    const Tensors outputs = run_again(node, inputs, reader_);
    lock_.lock();
    for (size_t i = 0; i < outputs.size(); ++i) {
      Value& value = *recipe.outputs[i];
      if (value.maker != &recipe || !value.is_missing) continue;
      if (data_of(outputs[i]).storage->bytes() < value.bytes)
        fail(node.op->name(), ": forward gave another layout when replayed; an op must be pure");
      restore(value, outputs[i]);
      value.is_fresh = value.reads_due > 0;
      if (value.pool != nullptr) value.pool->note_rebuilt(value);
    }
  }

  using Entry = std::pair<uint64_t, Recipe*>;

  const Node& reader_;
  std::span<Value* const> wanted_;
  PoolLock& lock_;
  /// The replays to run, earliest first.
  std::set<Entry, std::less<>, SmallAllocator<Entry>> queue_;
};

}  // namespace

void read_values(const Node& reader, std::span<Value* const> values, Tensors& tensors) {
  PoolLock lock(reader.recipe ? reader.recipe->pool : nullptr);
  std::optional<Rebuild> rebuild;
  if (std::ranges::any_of(values, [](const Value* value) { return value && !value->is_ready(); }))
    rebuild.emplace(reader, values, lock).run();
  for (size_t i = 0; i < values.size(); ++i) tensors.push_back(tensor_at(reader, i, values[i]));
}

}  // namespace encore::internal
