#include <encore/autograd/internal/node.h>
#include <encore/tests/autograd/zoo.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

nn::DryRun runs_of(Zoo& zoo, const Zoo::Graph& graph, int64_t ops, bool in_segments = false) {
  return [=, &zoo](Policy policy) {
    return nn::study(zoo, [&] { return graph.loss(ops, in_segments); },
                     {.policy = policy, .steps = 0});
  };
}

TEST_CASE("zoo: a budget keeps up with sqrt(n) segments, and with smaller budgets" *
          doctest::test_suite("deep")) {
  const DefaultDevice there(meta());
  Zoo zoo;
  for (const Zoo::Graph& graph : zoo.graphs()) {
    for (const int64_t ops : {100, 600}) {
      CAPTURE(graph.name);
      CAPTURE(ops);
      const Verdict verdict =
          judge(runs_of(zoo, graph, ops), runs_of(zoo, graph, ops, true)(Policy::none), 1.4);
      CHECK(verdict.beyond_segments <= 0.15);
      CHECK(verdict.beyond_smaller <= 0.1);
    }
  }
}

TEST_CASE("zoo: the work of choosing for each op does not grow with the tape" *
          doctest::test_suite("deep")) {
  const DefaultDevice there(meta());
  Zoo zoo;
  for (const Zoo::Graph& graph : zoo.graphs()) {
    CAPTURE(graph.name);
    const auto steps_per_op = [&](int64_t ops) {
      const int64_t budget = runs_of(zoo, graph, ops, true)(Policy::none).peak_bytes;
      const int64_t before = internal::counters.budget_steps;
      const nn::StudyResult result = runs_of(zoo, graph, ops)(Policy::budget(budget));
      return double(internal::counters.budget_steps - before) / double(result.tape_nodes);
    };
    CHECK(steps_per_op(10'000) < 2.5 * steps_per_op(1'000));
  }
}

TEST_CASE("zoo: every rule and plan gives the same bits, and a dry run predicts it") {
  constexpr int64_t ops = 150;
  Zoo zoo(256), dry(256);
  dry.to(meta());
  const std::vector<Zoo::Graph> graphs = zoo.graphs(), dry_graphs = dry.graphs();
  for (size_t i = 0; i < graphs.size(); i += default_device() == cpu() ? 1 : graphs.size()) {
    CAPTURE(graphs[i].name);
    const nn::DryRun run = runs_of(zoo, graphs[i], ops);
    const nn::StudyResult none = run(Policy::none);
    const int64_t bytes = runs_of(zoo, graphs[i], ops, true)(Policy::none).peak_bytes;
    const TapeGraph graph = nn::study_graph(zoo, [&] { return graphs[i].loss(ops, false); });
    std::vector<Policy> policies{Policy::budget(bytes), Policy::best(bytes)};
    if (const auto plan = plan_tape(graph, bytes)) policies.push_back(Policy::plan(*plan));
    for (const Policy policy : policies) {
      const nn::StudyResult real = run(policy);
      CHECK(real.gradient_digest == none.gradient_digest);
      CHECK(real.peak_bytes <= bytes);
      const DefaultDevice there(meta());
      check_predicts(runs_of(dry, dry_graphs[i], ops)(policy), real);
    }
  }
}

TEST_CASE("zoo: best lies between the bound and budget" * doctest::test_suite("deep")) {
  const DefaultDevice there(meta());
  Zoo zoo;
  for (const Zoo::Graph& graph : zoo.graphs()) {
    CAPTURE(graph.name);
    const nn::DryRun run = runs_of(zoo, graph, 100);
    const TapeGraph tape = nn::study_graph(zoo, [&] { return graph.loss(100, false); });
    const int64_t least = runs_of(zoo, graph, 100, true)(Policy::none).peak_bytes;
    for (const int64_t bytes : {least, (least + run(Policy::none).peak_bytes) / 2}) {
      const nn::StudyResult best = run(Policy::best(bytes));
      CHECK(best.peak_bytes <= bytes);
      CHECK(best.recomputed_flops <= run(Policy::budget(bytes)).recomputed_flops);
      CHECK(best.recomputed_flops >= least_recomputed_flops(tape, bytes).value());
    }
  }
}

}  // namespace
}  // namespace encore::test
