#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include <encore/autograd/internal/region.h>
#include <encore/autograd/internal/schedule.h>

namespace encore::internal {
namespace {

/// A rebuilt value serves later readers only while this stays the same for them.
///
/// It is the depth of the innermost region that holds both the value and the reader, so it changes
/// when backward enters a region nearer to the value. What an outer replay merely passed through
/// is thus let go, and made again at the inner level.
uintptr_t nesting_level(const Node& maker, size_t index, const Node& reader) {
  // A norm's result is so cheap that each region which reads it makes its own.
  if (maker.keeps_input_instead) return reinterpret_cast<uintptr_t>(reader.region.get());
  const Region* region = maker.region.get();
  while (region != nullptr && region->end <= reader.sequence) region = region->parent.get();
  return std::min(region != nullptr ? region->depth : 0, maker.outputs[index].home_depth);
}

class Scheduler {
 public:
  explicit Scheduler(size_t tasks) { schedule_.steps.reserve(tasks); }

  void add(const Task& task) {
    Node& node = *task.node;
    reader_ = &node;
    const Reads reads = node.recipe ? Reads() : task.reads;
    find_missing(task.node, reads);
    std::ranges::sort(replays_, {}, &Node::sequence);
    for (std::shared_ptr<Node>& replayed : replays_) {
      planned_.erase(replayed.get());
      add_replay(std::move(replayed));
    }
    replays_.clear();

    schedule_.steps.push_back({nullptr, schedule_.uses.size()});
    read_inputs(node, reads);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const bool unpinned = reads.has_output(i) && !node.outputs[i].pin;
      schedule_.uses.push_back(unpinned ? read(node, i) : Schedule::no_value);
    }
  }

  Schedule finish() { return std::move(schedule_); }

 private:
  /// The latest value that stands for an output.
  struct Latest {
    int32_t value;
    bool was_alive;
    uintptr_t level;
  };

  static bool is_unpinned(const Node& node, size_t i, const Reads& reads) {
    return reads.has_input(i) && node.inputs[i].is_present() && !node.inputs[i].pin;
  }

  bool is_available(const Node& node, size_t index) {
    const Output& output = node.outputs[index];
    if (const auto found = latest_.find(&output); found != latest_.end()) {
      return found->second.was_alive || found->second.level == nesting_level(node, index, *reader_);
    }
    const Tensor alive = output.find();
    if (alive.defined()) latest_[&output] = {add_value(Pin(alive)), true, 0};
    return alive.defined();
  }

  void require(const std::shared_ptr<Node>& maker, size_t index) {
    const Node& node = *maker;
    if (is_available(node, index)) return;
    if (node.is_used()) fail_tape_used();
    if (!node.is_replayable) fail(reader_->op->name(), ": its reads() grew when its needs shrank");
    if (planned_.insert(&node).second) replays_.push_back(maker);
  }

  void require_inputs(const Node& node, const Reads& reads) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!is_unpinned(node, i, reads)) continue;
      const Edge& edge = node.inputs[i];
      if (!edge.source) fail(node.op->name(), ": its reads() grew when its needs shrank");
      require(edge.source, edge.index);
    }
  }

  /// Collects in `replays_` the nodes on which the values that `node` lacks depend.
  void find_missing(const std::shared_ptr<Node>& node, const Reads& reads) {
    require_inputs(*node, reads);
    for (size_t i = 0; i < node->outputs.size(); ++i) {
      if (reads.has_output(i) && !node->outputs[i].pin) require(node, i);
    }
    for (size_t next = 0; next < replays_.size();) {
      require_inputs(*replays_[next++], Reads::everything());
    }
  }

  void add_replay(std::shared_ptr<Node> replayed) {
    const Node& node = *replayed;
    schedule_.steps.push_back({std::move(replayed), schedule_.uses.size()});
    read_inputs(node, Reads::everything());
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      // An output that nothing has asked for yet is not looked up, which would hold it if alive.
      const bool asked = latest_.contains(&node.outputs[i]);
      const int32_t value = asked && is_available(node, i) ? Schedule::no_value : add_value({});
      if (value != Schedule::no_value) {
        latest_[&node.outputs[i]] = {value, false, nesting_level(node, i, *reader_)};
      }
      schedule_.uses.push_back(value);
    }
  }

  void read_inputs(const Node& node, const Reads& reads) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Edge& edge = node.inputs[i];
      schedule_.uses.push_back(is_unpinned(node, i, reads) ? read(*edge.source, edge.index)
                                                           : Schedule::no_value);
    }
  }

  int32_t read(const Node& node, size_t index) {
    const int32_t value = latest_.at(&node.outputs[index]).value;
    ++schedule_.values[value].readers;
    return value;
  }

  int32_t add_value(Pin pin) {
    schedule_.values.push_back({std::move(pin)});
    return static_cast<int32_t>(schedule_.values.size() - 1);
  }

  Schedule schedule_;
  std::unordered_map<const Output*, Latest> latest_;
  const Node* reader_ = nullptr;
  std::vector<std::shared_ptr<Node>> replays_;
  std::unordered_set<const Node*> planned_;
};

}  // namespace

Schedule make_schedule(const std::vector<Task>& tasks) {
  Scheduler scheduler(tasks.size());
  for (const Task& task : tasks) scheduler.add(task);
  return scheduler.finish();
}

}  // namespace encore::internal
