#include <algorithm>
#include <map>
#include <numeric>

#include <encore/tests/autograd/chain.h>
#include <encore/tests/autograd/revolve.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

constexpr int64_t rows = 256, width = 4, value_bytes = rows * width * 4;

struct Chain : TanhChain<rows, width> {
  using TanhChain::TanhChain;

  int64_t room_for(int64_t values) const { return live_bytes() + values * value_bytes + 1000; }
  TapeGraph graph() {
    return nn::study_graph(*this, [&] { return loss(); });
  }
  /// How many products a step redoes.
  int64_t step(Policy policy) {
    const Checkpointing scope(policy);
    const TapeStats before = tape_stats();
    backward(loss());
    zero_grad();
    return (tape_stats() - before).recomputed_flops / (2 * rows * width * width);
  }
};

TEST_CASE("plans: best is read and written as text") {
  CHECK(parse_policy("best:2KB") == Policy::best(2000));
  CHECK(Policy::best(2000) != Policy::budget(2000));
  CHECK(to_string(Policy::best(2000)) == "best:2000");
  CHECK(Policy::best(7).budget_bytes() == 7);
  CHECK_ERROR(Policy::best(-1), "negative");
}

TEST_CASE("plans: a graph has the tape's ops, values and reads") {
  Chain chain(2);
  const int64_t fixed = live_bytes();
  const TapeGraph graph = chain.graph();
  REQUIRE(graph.ops.size() == 5);
  CHECK(graph.ops[2].name == "linear");
  CHECK(graph.ops[2].flops == 2 * rows * width * width);
  CHECK(graph.ops[2].inputs == std::vector<int64_t>{1});
  CHECK(graph.ops[2].outputs == std::vector<int64_t>{2});
  CHECK(graph.ops[2].forward_bytes == fixed + value_bytes);
  CHECK(graph.values[2].bytes == value_bytes);
  CHECK(graph.values[2].shape == Shape{rows, width});
  CHECK(graph.values[2].released_at == 4);
  CHECK(graph.values[4].released_at == TapeGraph::Value::never);
  REQUIRE(graph.backward.size() == 5);
  CHECK(graph.backward[1].op == 3);
  CHECK(graph.backward[1].reads == std::vector<int64_t>{3});
  CHECK(graph.backward[2].reads == std::vector<int64_t>{1});
  CHECK_ERROR(record_graph([&] { chain.loss(); }), "call backward");
}

TEST_CASE("plans: on a uniform chain, best does as well as revolve") {
  const DefaultDevice there(meta());
  for (const auto& [layers, values] :
       {std::pair(30, 6), {30, 9}, {100, 5}, {100, 8}, {100, 20}, {400, 7}, {400, 12}}) {
    const std::string size = message(layers, " layers in ", values, " values");
    CAPTURE(size);
    Chain chain(layers);
    const nn::StudyResult best = chain.measure(Policy::best(chain.room_for(values)));
    // A replay holds its input, a product, its tanh and a gradient, and the chain's input is free.
    const int64_t snapshots = values - 4 + 1;
    CHECK(best.recomputed_flops / (best.forward_flops / layers) <=
          revolve_advances(layers + 1, snapshots) - layers);
  }
}

TEST_CASE("plans: best plans from one step, and falls back when the tape changes") {
  const DefaultDevice there(meta());
  Chain chain(100);
  const int64_t bytes = chain.room_for(13);
  const int64_t online = chain.step(Policy::budget(bytes));
  const int64_t planned =
      chain.measure(Policy::best(bytes)).recomputed_flops / (2 * rows * width * width);
  REQUIRE(planned < online);

  const Policy best = Policy::best(bytes + 1);
  CHECK(chain.step(best) == online);
  CHECK(chain.step(best) == planned);
  CHECK(chain.step(best) == planned);
  for (const int64_t length : {130, 60, 100}) {
    chain.length = length;
    reset_peak_memory(meta());
    chain.step(best);
    CHECK(memory_stats(meta()).peak_bytes <= bytes + 1);
  }
  CHECK(chain.step(best) == online);  // two steps alike make it plan again
  CHECK(chain.step(best) == planned);
}

TEST_CASE("plans: best keeps what it could not rebuild") {
  Chain chain(0);
  const Tensor shift = ones({width});
  const auto run = [&](Policy policy) {
    shift.fill(1);
    const Checkpointing scope(policy);
    Tensor x = tanh(linear(chain.input, chain.weight) + shift);
    shift.fill(2);
    for (int i = 0; i < 40; ++i) x = tanh(linear(x, chain.weight));
    backward(sum(x));
    std::vector<float> gradient = chain.weight.grad().to_vector();
    chain.zero_grad();
    return gradient;
  };
  const std::vector<float> expected = run(Policy::none);
  for (int step = 0; step < 3; ++step) CHECK(run(Policy::best(chain.room_for(9))) == expected);
}

TEST_CASE("plans: a plan of one's own says what is kept, and for how long") {
  Chain chain(6);
  const nn::StudyResult none = chain.measure(Policy::none);
  const nn::StudyResult half = chain.measure(Policy::plan({.keep = {3, 7, 11}}));
  CHECK(half.saved_bytes == none.saved_bytes - 3 * value_bytes);
  CHECK(half.recomputed_flops == none.forward_flops / 2);
  CHECK(half.gradient_digest == none.gradient_digest);
  CHECK(chain.step(Policy::plan({})) == 6);
  // Value 1 is made on the way to value 11, let go, and made again for op 2.
  CHECK(chain.step(Policy::plan({.spans = {{1, 2, 1}}})) == 7);
  CHECK(chain.step(
            Policy::plan({.keep = {1, 3, 5, 7, 9, 11}, .spans = {{1, 12, 11}, {1, 2, 1}}})) == 1);
  const int64_t bytes = chain.room_for(6);
  CHECK(chain.measure(Policy::plan({.keep = {1, 3, 5, 7, 9, 11}, .budget = bytes})).peak_bytes <=
        bytes);
}

TEST_CASE("plans: one that does not fit the tape says where") {
  Chain chain(6);
  const int64_t start = live_bytes();
  const Policy checked = Policy::plan({.graph = chain.graph()});
  CHECK_ERROR(chain.step(Policy::plan({.keep = {13}})), "keeps value 13, but the tape has 13");
  CHECK_ERROR(chain.step(Policy::plan({.spans = {{1, 2, 5}}})), "from op 2 to op 5");
  chain.length = 5;
  CHECK_ERROR(chain.step(checked), "its op 10 is linear of 8192 FLOPs");
  chain.length = 6;
  chain.input = randn({rows / 2, width});
  CHECK_ERROR(chain.step(checked), "to [4096] bytes, but the tape's is linear of 4096 FLOPs");
  chain.input = randn({rows, width});
  CHECK(chain.step(checked) == 6);
  CHECK(live_bytes() == start);
}

TEST_CASE("plans: graphs and plans go through files, and a bad file names its fault") {
  const TemporaryFolder folder;
  Chain chain(40);
  const TapePlan plan = plan_tape(chain.graph(), chain.room_for(7)).value();
  REQUIRE_FALSE(plan.spans.empty());
  nn::save_graph(folder / "graph.json", plan.graph);
  CHECK(nn::load_graph(folder / "graph.json") == plan.graph);
  nn::save_plan(folder / "plan.json", plan);
  CHECK(nn::load_plan(folder / "plan.json") == plan);

  const auto read = [&](std::string_view text) {
    return nn::load_plan(folder.write("own.json", text));
  };
  CHECK(read("\xEF\xBB\xBF{\"keep\": [1, 3.0]}\r\n").keep == std::vector<int64_t>{1, 3});
  CHECK_ERROR(nn::load_plan(folder / "graph.json"), "graph.json: a plan needs 'keep'");
  CHECK_ERROR(read(R"({"keep": [1.5]})"), "'keep' takes whole numbers from 0, not 1.5");
  CHECK_ERROR(read(R"({"keep": 1})"), "'keep' must be a list");
  CHECK_ERROR(read(R"({"keep": [], "spans": [{"value": 1}]})"), "'first'");
  CHECK_ERROR(read(R"({"keep": [], "format": 2})"), "its format is 2");

  TapeGraph broken = plan.graph;
  broken.ops[3].inputs = {9};
  CHECK_ERROR(plan_tape(broken, 1), "op 3 reads a value that comes later");
  CHECK_ERROR(least_recomputed_flops(broken, 1), "op 3 reads a value that comes later");
}

TEST_CASE("ids: a keep rule is asked once for each value, and can tell them apart") {
  const Tensor w = randn({4, 4}).set_requires_grad();
  std::map<int64_t, int> asked;
  const KeepRule first_product = [&](const ValueInfo& value) {
    ++asked[value.id];
    if (value.op == "tanh") CHECK(std::ranges::equal(value.inputs, std::vector<int64_t>{1}));
    if (value.op == "matmul") CHECK(value.shape == Shape{4, 4});
    return value.id == 0;
  };
  for (int step = 0; step < 2; ++step) {
    const Checkpointing scope(Policy::none);
    asked.clear();
    const TapeStats before = tape_stats();
    backward(checkpoint(first_product, [&] {
      const Tensor a = matmul(w, w), b = matmul(w, w);
      return sum(a * tanh(b) + a + b);
    }));
    CHECK((tape_stats() - before).recomputed_flops == 2 * 4 * 4 * 4);
    CHECK((asked.contains(0) && asked.contains(1)));
    for (const auto& [id, times] : asked) CHECK(times == 1);
  }
}

TEST_CASE("ids: an observer sees each op's inputs and outputs, and through views") {
  struct Edges : Observer {
    void on_end(const OpInfo& op, int64_t /*flops*/) override {
      seen.push_back(message(to_string(op.phase), " ", op.id, ":"));
      for (const int64_t input : op.inputs) seen.back() += message(" ", input);
      for (const ValueInfo& output : op.outputs)
        seen.back() += message(" > ", output.id, output.shape);
    }
    std::vector<std::string> seen;
  } edges;
  const Tensor w = randn({2, 3}).set_requires_grad();
  const Observing watch(edges);
  backward(sum(exp(reshape(sin(w), {6}))));
  CHECK(edges.seen[0] == "forward 0: > 0[2, 3]");
  CHECK(edges.seen[1] == "forward 1: 0 > 1[6]");
  CHECK(edges.seen[2] == "forward 2: 0 > 2[6]");
  CHECK(edges.seen.back() == "backward 0: > 0[2, 3]");
}

struct Drops : Observer {
  void on_drop(const ValueInfo& value) override { ids.push_back(value.id); }
  std::vector<int64_t> ids;
};

TEST_CASE("a drop rule of one's own chooses for the budget") {
  Drops drops;
  Chain chain(12);
  const Policy budget = Policy::budget(chain.room_for(10));
  const auto run = [&](const DropRule& rule) {
    drops.ids.clear();
    return nn::study(chain, [&] { return chain.loss(); },
                     {.policy = budget, .steps = 0, .observer = &drops, .drop = rule});
  };
  const auto expected = chain.measure(Policy::none).gradient_digest;
  CHECK(run([](auto) { return 0; }).gradient_digest == expected);
  CHECK(drops.ids.at(0) == 1);
  CHECK(run([](auto all) { return all.size() - 1; }).gradient_digest == expected);
  CHECK(drops.ids.at(0) > 12);
  CHECK_ERROR(run([](auto all) { return all.size(); }), "the drop rule chose candidate");
}

TEST_CASE("a budget takes regions as hints, and keeps what `none` records inside it") {
  Drops drops;
  Chain chain(0);
  const auto layers = [&](Tensor x, int count) {
    for (int i = 0; i < count; ++i) x = tanh(linear(x, chain.weight));
    return x;
  };
  const Checkpointing budget(Policy::budget(chain.room_for(11)));
  const Observing watch(drops);
  SUBCASE("regions") {
    Tensor x = layers(chain.input, 4);
    x = checkpoint([&] { return layers(x, 4); });
    x = layers(x, 2);
    backward(sum(std::exchange(x, {})));
    REQUIRE_FALSE(drops.ids.empty());
    for (const int64_t id : drops.ids) CHECK((id >= 8 && id < 15));
  }
  SUBCASE("none") {
    Tensor x = [&] {
      const Checkpointing none(Policy::none);
      return layers(chain.input, 4);
    }();
    x = layers(x, 6);
    backward(sum(std::exchange(x, {})));
    REQUIRE_FALSE(drops.ids.empty());
    CHECK(std::ranges::min(drops.ids) >= 8);
  }
}

TEST_CASE("a loop over the slices of one tensor has a linear backward") {
  struct Bytes : Observer {
    void on_memory(const MemoryChange& change) override {
      made += std::max<int64_t>(change.bytes, 0);
    }
    int64_t made = 0;
  } bytes;
  constexpr int steps = 100;
  const Tensor x = ones({2, steps, 3}).set_requires_grad();
  {
    const Observing watch(bytes);
    Tensor total = select(x, 1, 0);
    for (int t = 0; t < steps; ++t) total = total + select(x, 1, t) * t;
    backward(sum(total));
  }
  CHECK(bytes.made < 10 * x.bytes());
  Values expected(steps);
  std::iota(expected.begin(), expected.end(), 0);
  expected[0] = 1;
  CHECK(relative_error(select(select(x.grad(), 2, 1), 0, 1), expected) == 0);
}

}  // namespace
}  // namespace encore::test
