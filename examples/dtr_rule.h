#pragma once

// The heuristic of Dynamic Tensor Rematerialization (Kirisame and others, 2021), as a drop rule.
// It drops the value with the least cost for its size and staleness. The cost is its own, and that
// of the groups of absent values next to it, which the paper approximates by union-find.

#include <algorithm>
#include <unordered_map>
#include <vector>

#include <encore/encore.h>

class DtrRule : public encore::Observer {
 public:
  size_t choose(std::span<const encore::ValueInfo> candidates) {
    const auto score = [&](const encore::ValueInfo& value) {
      const Known& known = values_[value.id];
      double cost = known.cost;
      for (const size_t group : groups_around(known)) cost += groups_[group].cost;
      return cost / static_cast<double>(value.bytes * (now_ - known.last_use + 1));
    };
    return std::ranges::min_element(candidates, {}, score) - candidates.begin();
  }

  void on_end(const encore::OpInfo& op, int64_t flops) override {
    ++now_;
    for (const int64_t input : op.inputs) values_[input].last_use = now_;
    if (op.phase == encore::Phase::backward) return;
    for (const encore::ValueInfo& value : op.outputs) {
      if (!ids_.emplace(value.storage, value.id).second) continue;  // a view
      Known& known = values_[value.id];
      if (known.is_absent) groups_[root(known.group)].cost -= known.cost;
      known.is_absent = false;
      known.last_use = now_;
      if (op.phase == encore::Phase::replay) continue;
      known.cost = static_cast<double>(flops + value.bytes);
      known.neighbours.assign(op.inputs.begin(), op.inputs.end());
      for (const int64_t input : op.inputs) values_[input].neighbours.push_back(value.id);
    }
  }

  void on_memory(const encore::MemoryChange& change) override {
    const auto freed = ids_.extract(change.storage);
    if (!freed) return;
    Known& known = values_[freed.mapped()];
    Group joined{groups_.size(), known.cost};
    for (const size_t group : groups_around(known)) {
      joined.cost += groups_[group].cost;
      groups_[group].parent = joined.parent;
    }
    groups_.push_back(joined);
    known.group = joined.parent;
    known.is_absent = true;
  }

 private:
  struct Known {
    double cost = 0;
    int64_t last_use = 0;
    std::vector<int64_t> neighbours;
    bool is_absent = false;
    size_t group = 0;
  };
  struct Group {
    size_t parent;
    double cost;
  };

  size_t root(size_t group) {
    while (groups_[group].parent != group)
      group = groups_[group].parent = groups_[groups_[group].parent].parent;
    return group;
  }

  std::vector<size_t> groups_around(const Known& known) {
    std::vector<size_t> found;
    for (const int64_t id : known.neighbours) {
      if (values_[id].is_absent && std::ranges::count(found, root(values_[id].group)) == 0)
        found.push_back(root(values_[id].group));
    }
    return found;
  }

  int64_t now_ = 0;
  std::unordered_map<int64_t, Known> values_;
  std::unordered_map<const void*, int64_t> ids_;
  std::vector<Group> groups_;
};
