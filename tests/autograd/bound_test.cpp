#include <queue>
#include <random>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

/// Ops with one value each, that read one or two earlier ones, with random sizes and reads.
TapeGraph random_graph(unsigned seed) {
  std::mt19937 random(seed);
  const auto below = [&](int64_t count) { return int64_t(random() % count); };
  const int64_t ops = 5 + below(5);
  TapeGraph graph;
  for (int64_t id = 0; id < ops; ++id) {
    const int64_t bytes = 1 + below(4);
    graph.values.push_back({.op = id, .bytes = bytes, .released_at = id + 1});
    TapeGraph::Op op{"op", "", 1000 * below(6), {}, {id}, below(12) != 0, bytes + below(2), bytes};
    if (id > 0) op.inputs.push_back(id - 1);
    if (id > 1 && below(3) == 0) op.inputs.insert(op.inputs.begin(), below(id - 1));
    TapeGraph::Backward stage{id, {}, below(3)};
    stage.during_bytes = stage.before_bytes + below(4);
    for (const int64_t input : op.inputs) {
      graph.values[input].released_at = id + 1;
      if (below(3) != 0) stage.reads.push_back(input);
    }
    if (below(2) == 0) stage.reads.push_back(id);
    graph.ops.push_back(op);
    graph.backward.insert(graph.backward.begin(), stage);
  }
  return graph;
}

/// The shortest path through every schedule: at any time, any value may be dropped, and any op that
/// has run may be replayed. A state is how far the step is, and the set of values in memory.
std::optional<int64_t> search_all_schedules(const TapeGraph& graph, int64_t budget) {
  const int64_t ops = std::ssize(graph.ops);
  const auto set_of = [](const std::vector<int64_t>& ids) {
    unsigned set = 0;
    for (const int64_t id : ids) set |= 1U << id;
    return set;
  };
  std::vector<bool> is_done(size_t(2 * ops + 1) << ops);
  std::priority_queue<std::tuple<int64_t, int64_t, unsigned>> ahead;  // minus the FLOPs first
  for (ahead.emplace(0, 0, 0); !ahead.empty();) {
    const auto [gain, time, held] = ahead.top();
    ahead.pop();
    if (time == 2 * ops) return -gain;
    if (is_done[time << ops | held]) continue;
    is_done[time << ops | held] = true;
    int64_t bytes = 0;
    for (int64_t id = 0; id < ops; ++id) bytes += (held >> id & 1) * graph.values[id].bytes;
    const auto can_run = [&, in_memory = held](const std::vector<int64_t>& needs, int64_t other) {
      return (set_of(needs) & ~in_memory) == 0 && bytes + other <= budget;
    };
    if (time < ops && can_run(graph.ops[time].inputs, graph.ops[time].forward_bytes))
      ahead.emplace(gain, time + 1, held | 1U << time);
    const TapeGraph::Backward* stage = time < ops ? nullptr : &graph.backward[time - ops];
    if (stage != nullptr && can_run(stage->reads, stage->during_bytes))
      ahead.emplace(gain, time + 1, held);
    for (int64_t id = 0; id < std::min(time, ops); ++id) {
      const TapeGraph::Op& op = graph.ops[id];
      if ((held >> id & 1) != 0) {
        ahead.emplace(gain, time, held & ~(1U << id));
      } else if (op.is_replayable &&
                 can_run(op.inputs, op.own_bytes + (stage ? stage->before_bytes : 0))) {
        ahead.emplace(gain - op.flops, time, held | 1U << id);
      }
    }
  }
  return std::nullopt;
}

TEST_CASE("bound: no schedule of a small graph beats it" * doctest::test_suite("deep")) {
  int fitting = 0, tight = 0, above_zero = 0;
  for (unsigned seed = 0; seed < 120; ++seed) {
    const TapeGraph graph = random_graph(seed);
    for (int64_t budget = 8; budget <= 20; budget += 2) {
      CAPTURE(seed);
      CAPTURE(budget);
      const std::optional<int64_t> least = search_all_schedules(graph, budget);
      if (!least) continue;
      const std::optional<int64_t> bound = least_recomputed_flops(graph, budget);
      REQUIRE(bound.has_value());
      CHECK(*bound <= *least);
      ++fitting;
      above_zero += *bound > 0 ? 1 : 0;
      tight += *bound > 0 && *bound == *least ? 1 : 0;
    }
  }
  MESSAGE(fitting, " budgets fit; the bound is above zero at ", above_zero, " and met at ", tight);
  CHECK(above_zero > fitting / 10);
  CHECK(tight > 0);
}

TEST_CASE("bound: on a chain of equal values it is what does not fit") {
  TapeGraph graph;
  for (int64_t id = 0; id < 10; ++id) {
    graph.values.push_back({.op = id, .bytes = 1, .released_at = std::min<int64_t>(id + 2, 10)});
    graph.ops.push_back({"op", "", 100, std::vector(id > 0 ? 1 : 0, id - 1), {id}, true, 1, 1});
    graph.backward.insert(graph.backward.begin(), {id, {id}, 1, 2, 1});
  }
  CHECK(least_recomputed_flops(graph, 12) == 0);
  CHECK(least_recomputed_flops(graph, 8) == 400);
  CHECK(least_recomputed_flops(graph, INT64_MAX) == 0);
  CHECK_FALSE(least_recomputed_flops(graph, 2).has_value());
}

TEST_CASE("bound: best is within 5% of it on the built-in models" * doctest::test_suite("deep")) {
  for (const auto& [name, length] :
       {std::pair("deberta-v3-small", 256), {"t5-small", 256}, {"wav2vec2-base", 80'000}}) {
    const std::string shown = name;
    CAPTURE(shown);
    const auto model = nn::make_model(*nn::builtin_config(name), {.device = meta()});
    const nn::ModelInput input = model->random_input(16, length, 0);
    const auto loss = [&] { return sum((*model)(input).loss); };
    const auto run = [&](Policy policy) { return nn::study(*model, loss, {.policy = policy}); };
    const int64_t low = run(Policy::layers).peak_bytes;
    const int64_t bytes = low + (run(Policy::none).peak_bytes - low) / 10;
    const nn::StudyResult best = run(Policy::best(bytes));
    const int64_t bound = least_recomputed_flops(nn::study_graph(*model, loss), bytes).value();
    CHECK(best.recomputed_flops >= bound);
    CHECK(best.recomputed_flops - bound <= best.forward_flops / 20);
  }
}

}  // namespace
}  // namespace encore::test
