#include <cmath>
#include <cstdlib>
#include <random>
#include <thread>

#include <encore/autograd/internal/node.h>
#include <encore/autograd/observer.h>
#include <encore/tests/autograd/chain.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

constexpr int64_t rows = 64, width = 8, value_bytes = rows * width * 4;

struct Chain : TanhChain<rows, width> {
  using TanhChain::TanhChain;

  /// Room for this many values, and for the weight's gradients.
  Policy budget(int64_t values) const {
    return Policy::budget(live_bytes() + values * value_bytes + value_bytes / 2);
  }
  Tensor plain_gradient() const { return grad(loss(), {weight})[0]; }
};

TEST_CASE("a budget is read and written as text") {
  CHECK(parse_policy("budget:1.5KiB") == Policy::budget(1536));
  CHECK(to_string(Policy::budget(1536)) == "budget:1536");
  CHECK(Policy::budget(7).budget_bytes() == 7);
  CHECK_FALSE(Policy::layers.budget_bytes());
  CHECK_ERROR(parse_policy("budget:lots"), "'lots' is not a size");
  CHECK_ERROR(parse_policy("budget"), "budget:SIZE");
  CHECK_ERROR(Policy::budget(-1), "negative");
}

TEST_CASE("a budget with room for everything keeps what `none` keeps") {
  Chain chain(12);
  const nn::StudyResult none = chain.measure(Policy::none);
  for (const int64_t bytes : {none.peak_bytes, INT64_MAX}) {
    const nn::StudyResult roomy = chain.measure(Policy::budget(bytes));
    CHECK(roomy.saved_bytes == none.saved_bytes);
    CHECK(roomy.peak_bytes == none.peak_bytes);
    CHECK(roomy.replayed_nodes == 0);
  }
  const nn::StudyResult tight = chain.measure(Policy::budget(none.peak_bytes - 1));
  CHECK(tight.recomputed_flops == none.forward_flops / 12);
  const MemoryLimit lower(default_device(), none.peak_bytes - 1);
  CHECK(chain.measure(Policy::budget(INT64_MAX)).recomputed_flops == tight.recomputed_flops);
}

TEST_CASE("backward keeps to the budget outside its scope, on any thread, and on a retained tape") {
  Chain chain(24);
  const Tensor expected = chain.plain_gradient();
  const Policy policy = chain.budget(10);
  reset_peak_memory(default_device());
  const Tensor loss = [&] {
    const Checkpointing scope(policy);
    return chain.loss();
  }() * 1;
  std::thread([&] {
    CHECK(same_bits(grad(loss, {chain.weight}, {.retain_tape = true})[0], expected));
  }).join();
  backward(loss);
  CHECK(memory_stats(default_device()).peak_bytes <= *policy.budget_bytes());
  CHECK(same_bits(chain.weight.grad(), expected));
  CHECK_ERROR(backward(loss), "used up");
}

TEST_CASE("one tape may pass through budgets and other policies") {
  Chain chain(8);
  const auto run = [&](const std::vector<Policy>& policies) {
    Tensor x = chain.input;
    for (const Policy policy : policies) {
      const Checkpointing scope(policy);
      const LayerScope layer;
      for (int i = 0; i < 6; ++i) x = layer_norm(tanh(linear(x, chain.weight)), {}, {});
    }
    return grad(sum(x * chain.input), {chain.weight})[0];
  };
  const Tensor expected = run(std::vector(4, Policy::none));
  const Policy budget = chain.budget(18);
  const TapeStats before = tape_stats();
  CHECK(same_bits(run({Policy::layers, budget, budget, Policy::layers}), expected));
  CHECK(same_bits(run({budget, Policy::layers, Policy::cheap, budget}), expected));
  CHECK((tape_stats() - before).live_nodes == 0);
}

TEST_CASE("a budget that cannot be met throws, frees the pass and leaves the engine usable") {
  Chain chain(12);
  const Tensor expected = chain.plain_gradient();
  const int64_t start = live_bytes();
  int in_forward = 0;
  int in_backward = 0;
  for (int64_t room = 0; room < 6 * value_bytes; room += value_bytes / 4) {
    const Checkpointing scope(Policy::budget(start + room));
    Tensor loss;
    try {
      loss = chain.loss();
      backward(loss);
      CHECK(same_bits(chain.weight.grad(), expected));
    } catch (const OutOfMemory& error) {
      ++(loss.defined() ? in_backward : in_forward);
      CHECK(std::string(error.what()).find(message("budget of ", start + room)) !=
            std::string::npos);
      CHECK(live_bytes() == start + (loss.defined() ? loss.bytes() : 0));
    }
    chain.zero_grad();
  }
  CHECK(in_forward > 0);
  CHECK(in_backward > 0);
  CHECK(in_forward + in_backward < 24);
  const Checkpointing below_the_weights(Policy::budget(1));
  CHECK_THROWS_AS(chain.loss(), OutOfMemory);
}

TEST_CASE("a budget is for the model's device, and not for the host that feeds it") {
  const Tensor on_host = zeros({1 << 16}, DType::f32, cpu());
  const DefaultDevice there(meta());
  const Chain chain(12);
  const Checkpointing scope(chain.budget(8));
  const Tensor loss = (clone(on_host), chain.loss());
  CHECK_NOTHROW(clone(on_host));
  CHECK_NOTHROW(backward(loss));
}

TEST_CASE("a budget does not drop what it could not rebuild") {
  Chain chain(0);
  const Tensor shift = ones({width});
  const auto run = [&](Policy policy) {
    shift.fill(1);
    const Checkpointing scope(policy);
    Tensor x = tanh(linear(chain.input, chain.weight) + shift);
    shift.fill(2);
    for (int i = 0; i < 12; ++i) x = tanh(linear(x, chain.weight));
    return grad(sum(x), {chain.weight})[0];
  };
  const Tensor expected = run(Policy::none);
  CHECK(same_bits(run(chain.budget(7)), expected));
}

TEST_CASE("under a budget too, a weight changed after forward is an error") {
  Chain chain(12);
  const Checkpointing scope(chain.budget(8));
  const Tensor loss = chain.loss();
  {
    const NoGrad no_grad;
    chain.weight.fill(0);
  }
  CHECK_ERROR(backward(loss), "changed in place");
}

TEST_CASE("a chain of n equal layers fits in 2 sqrt(n) + 3 values at one extra forward pass") {
  const DefaultDevice there(meta());
  for (const int64_t root : {5, 10, 20, 50}) {
    CAPTURE(root);
    Chain chain(root * root);
    const nn::StudyResult result = chain.measure(chain.budget(2 * root + 3));
    CHECK(result.recomputed_flops <= result.forward_flops);
  }
}

TEST_CASE("the work of choosing grows in step with the tape" * doctest::test_suite("deep")) {
  const DefaultDevice there(meta());
  const auto steps_per_node = [](int64_t nodes, int64_t values) {
    Chain chain(nodes / 2);
    const int64_t before = internal::counters.budget_steps;
    chain.measure(chain.budget(values));
    const double steps = double(internal::counters.budget_steps - before) / double(nodes);
    MESSAGE(nodes, " nodes in ", values, " values: ", steps, " steps for each node");
    return steps;
  };
  CHECK(steps_per_node(100'000, 25'000) < 2 * steps_per_node(1'000, 250));
  CHECK(steps_per_node(100'000, 670) < 2 * steps_per_node(1'000, 67));
}

/// Stages of random widths, each `tanh` of a product with one earlier value, or of the sum of two.
class Graph : public nn::Module {
 public:
  static constexpr int size = 8;

  Graph(unsigned seed, bool branches) {
    std::mt19937 random(seed);
    std::vector<int64_t> widths{32};
    for (int i = 0; i < size; ++i) {
      Stage& stage = stages_.emplace_back();
      const auto any_earlier = [&] { return int(random() % widths.size()); };
      stage.sources = {branches && random() % 4 == 0 ? any_earlier() : i};
      if (branches && random() % 2 == 0) stage.sources.push_back(any_earlier());
      widths.push_back(int64_t{16} * (1 + int(random() % 8)));
      for (const int source : stage.sources) {
        stage.products.emplace_back(widths[source], widths.back());
        last_reader_[source] = i;
      }
    }
  }

  /// `kept` has a bit for each stage whose value is kept. The others are rebuilt once, by a region.
  nn::StudyResult measure_keeping(unsigned kept) {
    const KeepRule rule = [kept](const ValueInfo& value) {
      return value.op == "tanh" && (kept >> (value.module[7] - '0') & 1) != 0;  // stages.N
    };
    return nn::study(*this, [&] { return loss(); }, {.keep = rule});
  }
  nn::StudyResult measure(Policy policy) {
    return nn::study(*this, [&] { return loss(); }, {.policy = policy});
  }

 private:
  struct Stage : nn::Module {
    nn::List<nn::Linear> products{this, "products"};
    std::vector<int> sources;
  };

  Tensor loss() const {
    Tensors values{input_};
    Tensor total = scalar(0);
    for (int i = 0; i < size; ++i) {
      const Stage& stage = stages_[i];
      Tensor x = stage.products[0](values[stage.sources[0]]);
      if (stage.sources.size() > 1) x = x + stage.products[1](values[stage.sources[1]]);
      for (const int source : stage.sources) {
        if (last_reader_[source] == i) values[source] = {};
      }
      x = tanh(x);
      if (last_reader_[i + 1] == 0) total = total + sum(x);
      values.push_back(last_reader_[i + 1] == 0 ? Tensor() : x);
    }
    return total;
  }

  nn::List<Stage> stages_{this, "stages"};
  std::array<int, size + 1> last_reader_{};
  Tensor input_ = empty({4096, 32});
};

TEST_CASE("a budget redoes little more than the best set of values to keep" *
          doctest::test_suite("deep")) {
  const DefaultDevice there(meta());
  const char* wanted = std::getenv("ENCORE_SEARCHED_GRAPHS");
  const unsigned graphs = wanted != nullptr ? unsigned(std::stoul(wanted)) : 24;
  constexpr int budgets = 16;
  double mean_of_both = 0;
  for (const bool branches : {false, true}) {
    double total_excess = 0;
    double worst = 0;
    int missed = 0;
    int better = 0;
    for (unsigned seed = 0; seed < graphs; ++seed) {
      Graph graph(seed, branches);
      std::vector<nn::StudyResult> choices;
      for (unsigned kept = 0; kept < 1U << Graph::size; ++kept)
        choices.push_back(graph.measure_keeping(kept));
      REQUIRE(choices.back().recomputed_flops == 0);
      REQUIRE(choices.front().recomputed_flops == choices.front().forward_flops);
      const int64_t least = std::ranges::min(choices, {}, &nn::StudyResult::peak_bytes).peak_bytes;
      for (int step = 0; step < budgets; ++step) {
        const int64_t budget = least + (choices.back().peak_bytes - least) * step / budgets;
        int64_t best = INT64_MAX;
        for (const nn::StudyResult& choice : choices) {
          if (choice.peak_bytes <= budget) best = std::min(best, choice.recomputed_flops);
        }
        try {
          const nn::StudyResult result = graph.measure(Policy::budget(budget));
          const double excess =
              double(result.recomputed_flops - best) / double(result.forward_flops);
          better += excess < 0 ? 1 : 0;
          total_excess += std::max(excess, 0.0);
          worst = std::max(worst, excess);
        } catch (const OutOfMemory&) {
          ++missed;
        }
      }
    }
    const int runs = int(graphs) * budgets;
    const double mean = total_excess / (runs - missed);
    MESSAGE(std::string(branches ? "branching graphs" : "chains"), ": mean excess ", mean,
            ", worst ", worst, "; of ", runs, " budgets, ", missed, " missed and ", better,
            " beat the search");
    mean_of_both += mean / 2;
    CHECK(missed <= runs / 100);
  }
  CHECK(mean_of_both <= 0.03);
}

TEST_CASE("a budget lets go of constants that it kept only for replays") {
  const Tensor x = randn({256}).set_requires_grad();
  const auto step = [&] {
    x.set_grad({});
    Tensor y = x;
    for (int i = 0; i < 8; ++i) y = sin(y + tensor(std::vector(256, float(i))));
    backward(sum(y));
    return x.grad().to_vector();
  };
  reset_peak_memory(default_device());
  const std::vector<float> expected = step();
  const Checkpointing scope(Policy::budget(memory_stats(default_device()).peak_bytes));
  const TapeStats before = tape_stats();
  CHECK(step() == expected);
  CHECK((tape_stats() - before).replayed_nodes == 0);
}

}  // namespace
}  // namespace encore::test
