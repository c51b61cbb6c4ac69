#include <algorithm>
#include <cmath>
#include <numeric>

#include <encore/autograd/internal/plan/min_cut.h>
#include <encore/autograd/internal/plan/simulation.h>

// docs/planning.md states the bound, and proves it.

namespace encore {
namespace {

using namespace internal;

/// A time during an op's forward or backward. Moments count the forwards, and then the backwards.
struct Moment {
  int64_t index = 0;
  /// What the budget leaves for values, beside those that must be in memory then.
  int64_t room = 0;
  /// By how much the other values that are needed later pass that.
  int64_t excess = 0;
};

class Bound {
 public:
  Bound(const TapeGraph& graph, int64_t budget)
      : graph_(graph), ops_(std::ssize(graph.ops)), last_read_(graph.values.size(), -1) {
    for (const TapeGraph::Op& op : graph.ops) all_flops_ += static_cast<double>(op.flops);
    for (int64_t stage = 0; stage < std::ssize(graph.backward); ++stage) {
      for (const int64_t value : graph.backward[stage].reads) last_read_[value] = ops_ + stage;
    }
    std::vector<int64_t> needed(ops_ + graph.backward.size() + 1), lasting(needed.size());
    for (size_t id = 0; id < graph.values.size(); ++id) {
      const TapeGraph::Value& value = graph.values[id];
      if (value.released_at == value.never) {
        lasting[value.op + 1] += value.bytes;
      } else if (last_read_[id] >= 0) {
        needed[value.op + 1] += value.bytes;
        needed[last_read_[id] + 1] -= value.bytes;
      }
    }
    std::partial_sum(needed.begin(), needed.end(), needed.begin());
    std::partial_sum(lasting.begin(), lasting.end(), lasting.begin());
    for (int64_t index = 0; index + 1 < std::ssize(needed); ++index) {
      const int64_t other =
          index < ops_ ? graph.ops[index].forward_bytes : graph.backward[index - ops_].during_bytes;
      Moment moment{index, budget - (other - graph.spare_bytes) - lasting[index], needed[index]};
      for (const int64_t id : in_use(index)) {
        if (graph.values[id].released_at == TapeGraph::Value::never) continue;
        moment.room -= graph.values[id].bytes;
        moment.excess -= last_read_[id] >= index ? graph.values[id].bytes : 0;
      }
      moment.excess -= moment.room;
      if (moment.excess > 0) moments_.push_back(moment);
    }
  }

  /// Any moment gives a bound, so it is safe to try only those that lack the most.
  std::optional<int64_t> greatest() {
    constexpr int64_t most_work = 400'000, least_moments = 4;
    if (std::ranges::any_of(moments_, [](const Moment& each) { return each.room < 0; }))
      return std::nullopt;
    std::ranges::stable_sort(moments_, std::greater(), &Moment::excess);
    moments_.resize(std::min(std::ssize(moments_), most_work / (ops_ + 1) + least_moments));
    double greatest = 0;
    for (const Moment& moment : moments_) greatest = std::max(greatest, at(moment, greatest));
    if (std::isinf(greatest)) return std::nullopt;
    constexpr double rounding = 1e-10;
    return static_cast<int64_t>(std::ceil(std::max(greatest - rounding * all_flops_, 0.0)));
  }

 private:
  /// The FLOPs that one choice redoes, and the bytes by which it passes the room.
  struct Line {
    double at(double price) const { return flops + price * excess; }
    double flops, excess;
  };

  const std::vector<int64_t>& in_use(int64_t moment) const {
    return moment < ops_ ? graph_.ops[moment].inputs : graph_.backward[moment - ops_].reads;
  }

  /// The cheapest choice, if keeping a byte costs `price` FLOPs. `total` is what it costs, less the
  /// price of the room.
  Line cheapest(const Moment& moment, double price, double& total) const {
    std::vector<double> costs, charges;
    std::vector<bool> is_needed;
    for (const TapeGraph::Op& op : graph_.ops)
      costs.push_back(op.is_replayable ? static_cast<double>(op.flops) : INFINITY);
    for (size_t id = 0; id < graph_.values.size(); ++id) {
      const TapeGraph::Value& value = graph_.values[id];
      charges.push_back(
          value.released_at == value.never ? 0 : price * static_cast<double>(value.bytes));
      is_needed.push_back(last_read_[id] >= moment.index && value.op < moment.index);
    }
    for (const int64_t id : in_use(moment.index)) charges[id] = 0;
    const KeepOrReplay choice(graph_, costs, charges, is_needed);
    Line line{0, -static_cast<double>(moment.room)};
    for (int64_t op = 0; op < ops_; ++op) line.flops += choice.replays(op) ? costs[op] : 0;
    for (int64_t id = 0; id < std::ssize(charges); ++id)
      line.excess +=
          charges[id] > 0 && choice.keeps(id) ? static_cast<double>(graph_.values[id].bytes) : 0;
    total = choice.total() - price * static_cast<double>(moment.room);
    return line;
  }

  /// The greatest total over the prices. Totals are the lower envelope of the choices' lines, so
  /// the best price is where a rising line meets a falling one. It stops once it cannot pass
  /// `known`.
  double at(const Moment& moment, double known) const {
    double total = 0, greatest = 0;
    Line rising{0, static_cast<double>(moment.excess)};
    Line falling = cheapest(moment, all_flops_, total);
    if (falling.excess > 0) return INFINITY;
    constexpr int most_rounds = 40;
    for (int round = 0; round < most_rounds; ++round) {
      const double price = (falling.flops - rising.flops) / (rising.excess - falling.excess);
      if (rising.at(price) <= std::max(known, greatest) * (1 + 1e-6)) break;
      const Line line = cheapest(moment, price, total);
      greatest = std::max(greatest, total);
      (line.excess > 0 ? rising : falling) = line;
    }
    return greatest;
  }

  const TapeGraph& graph_;
  int64_t ops_;
  double all_flops_ = 1;
  /// The last moment at which a backward reads each value.
  std::vector<int64_t> last_read_;
  std::vector<Moment> moments_;
};

}  // namespace

std::optional<int64_t> least_recomputed_flops(const TapeGraph& graph, int64_t budget) {
  check_graph(graph);
  return Bound(graph, std::min(budget, INT64_MAX / 2)).greatest();
}

}  // namespace encore
