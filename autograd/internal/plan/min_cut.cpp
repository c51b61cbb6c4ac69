#include <algorithm>
#include <cmath>
#include <utility>

#include <encore/autograd/internal/plan/min_cut.h>

namespace encore::internal {

// An op on the source's side is replayed, and a value there is needed. Dinic's algorithm.
KeepOrReplay::KeepOrReplay(const TapeGraph& graph, const std::vector<double>& costs,
                           const std::vector<double>& charges, const std::vector<bool>& is_needed)
    : graph_(graph),
      first_value_(static_cast<int32_t>(graph.ops.size())),
      source_(first_value_ + static_cast<int32_t>(graph.values.size())),
      sink_(source_ + 1),
      first_arcs_(sink_ + 1, -1) {
  for (int64_t op = 0; op < first_value_; ++op) {
    for (const int64_t input : graph.ops[op].inputs) connect(op, first_value_ + input, INFINITY);
    connect(op, sink_, costs[op]);
  }
  for (int64_t value = 0; value < std::ssize(graph.values); ++value) {
    if (is_needed[value]) connect(source_, first_value_ + value, INFINITY);
    connect(first_value_ + value, graph.values[value].op, charges[value]);
  }
  while (find_depths()) push_along_depths();
}

void KeepOrReplay::connect(int64_t from, int64_t to, double capacity) {
  if (capacity <= 0) return;
  const auto index = static_cast<int32_t>(arcs_.size());
  arcs_.push_back({static_cast<int32_t>(to), std::exchange(first_arcs_[from], index), capacity});
  arcs_.push_back({static_cast<int32_t>(from), std::exchange(first_arcs_[to], index + 1), 0});
}

bool KeepOrReplay::find_depths() {
  depths_.assign(first_arcs_.size(), -1);
  depths_[source_] = 0;
  std::vector<int32_t> queue{source_};
  for (size_t next = 0; next < queue.size(); ++next) {
    for (int32_t arc = first_arcs_[queue[next]]; arc >= 0; arc = arcs_[arc].next) {
      if (arcs_[arc].spare <= 0 || depths_[arcs_[arc].to] >= 0) continue;
      depths_[arcs_[arc].to] = depths_[queue[next]] + 1;
      if (arcs_[arc].to != sink_) queue.push_back(arcs_[arc].to);
    }
  }
  return depths_[sink_] >= 0;
}

// The sink may be entered from any depth, so that one round serves paths of all lengths.
void KeepOrReplay::push_along_depths() {
  std::vector<int32_t> untried = first_arcs_, path;
  for (int32_t node = source_;; node = path.empty() ? source_ : arcs_[path.back()].to) {
    if (node == sink_) {
      double flow = INFINITY;
      for (const int32_t arc : path) flow = std::min(flow, arcs_[arc].spare);
      for (const int32_t arc : path) {
        arcs_[arc].spare -= flow;
        arcs_[arc ^ 1].spare += flow;
      }
      total_ += flow;
      path.erase(std::ranges::find_if(path, [&](int32_t arc) { return arcs_[arc].spare <= 0; }),
                 path.end());
      continue;
    }
    const auto leads_on = [&](const Arc& arc) {
      return arc.spare > 0 && (arc.to == sink_ || depths_[arc.to] == depths_[node] + 1);
    };
    int32_t& arc = untried[node];
    while (arc >= 0 && !leads_on(arcs_[arc])) arc = arcs_[arc].next;
    if (arc >= 0) {
      path.push_back(arc);
    } else if (path.empty()) {
      return;
    } else {
      depths_[node] = -1;  // a dead end
      path.pop_back();
    }
  }
}

}  // namespace encore::internal
