// How far a policy, a region, a budget and an observer reach: no further than their scope, and into
// the tasks of a `parallel_for`.

#include <atomic>
#include <future>
#include <thread>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

using namespace std::chrono_literals;

/// Waits until `count` threads have called it. False if they do not within a minute.
class Meeting {
 public:
  explicit Meeting(int count) : awaited_(count) {}
  bool arrive() {
    const auto deadline = std::chrono::steady_clock::now() + 60s;
    for (--awaited_; awaited_ > 0; std::this_thread::yield()) {
      if (std::chrono::steady_clock::now() > deadline) return false;
    }
    return true;
  }

 private:
  std::atomic<int> awaited_;
};

/// Notices a call that begins while another is under way.
class Overlaps {
 public:
  void call() {
    if (++inside_ > 1) ++found_;
    std::this_thread::sleep_for(20us);
    ++calls;
    --inside_;
  }
  int found() const { return found_; }
  /// Plain, as a user's would be.
  int calls = 0;

 private:
  std::atomic<int> inside_{0}, found_{0};
};

struct Watcher : Observer {
  void on_begin(const OpInfo& /*op*/) override { ops += (overlaps.call(), 1); }
  void on_end(const OpInfo& /*op*/, int64_t /*flops*/) override { overlaps.call(); }
  void on_memory(const MemoryChange& /*change*/) override { overlaps.call(); }
  void on_drop(const ValueInfo& /*value*/) override { drops += (overlaps.call(), 1); }

  Overlaps overlaps;
  int ops = 0, drops = 0;
};

/// Two chains of layers, each on a thread of its own if there are two.
class Towers {
 public:
  static constexpr int64_t layers = 16, rows = 32, width = 16, value_bytes = rows * width * 4;

  ~Towers() { set_thread_count(usual_threads_); }

  Tensor loss(int threads) const {
    set_thread_count(threads);
    Tensors ends(2, x_);
    Meeting meeting(threads);
    parallel_for(2, [&](int64_t i) {
      if (!meeting.arrive()) fail("the tasks did not run together");
      for (int layer = 0; layer < layers; ++layer)
        ends[i] = tanh(gelu(matmul(ends[i], weights_[i])));
    });
    return sum(ends[0] + ends[1]);
  }
  Tensors gradients(const Tensor& of) const { return grad(of, weights_); }

 private:
  int usual_threads_ = thread_count();
  Tensor x_ = randn({rows, width});
  Tensors weights_{randn({width, width}).set_requires_grad(),
                   randn({width, width}).set_requires_grad()};
};

TEST_CASE("a constant made under a budget does not carry the budget into later steps") {
  const Tensor weight = randn({8, 8}).set_requires_grad();
  const Tensor x = randn({512, 8});
  const auto gradient = [&](const Tensor& positions) {
    return grad(sum(tanh(matmul(x, weight) + positions)), {weight})[0];
  };
  const Tensor positions = [] {
    const Checkpointing scope(Policy::budget(live_bytes() + 1000));
    return arange(8, DType::f32);
  }();
  CHECK(same_bits(gradient(positions), gradient(positions.detach())));
}

TEST_CASE("the tasks of parallel_for inherit a region, a policy and an observer") {
  const Towers towers;
  const Tensors expected = towers.gradients(towers.loss(1));
  for (const bool by_region : {true, false}) {
    CAPTURE(by_region);
    std::vector<int64_t> saved, ops;
    for (const int threads : {1, 2}) {
      Watcher watcher;
      const Observing observing(watcher);
      const Checkpointing scope(by_region ? Policy::none : Policy::cheap);
      const int64_t before = live_bytes();
      const Tensor loss =
          by_region ? checkpoint([&] { return towers.loss(threads); }) : towers.loss(threads);
      saved.push_back(live_bytes() - before);
      ops.push_back(watcher.ops);
      CHECK(std::ranges::equal(towers.gradients(loss), expected, same_bits));
      CHECK(watcher.overlaps.found() == 0);
    }
    CHECK(saved[1] == saved[0]);
    CHECK(saved[1] < (by_region ? 1 : 2 * Towers::layers + 1) * Towers::value_bytes);
    CHECK(ops[0] == Towers::layers * 2 * 3 + 2);
    CHECK(ops[1] == ops[0]);
  }
}

TEST_CASE("the tasks of parallel_for keep within the caller's budget") {
  const Towers towers;
  const Tensors expected = towers.gradients(towers.loss(1));
  const int64_t budget = live_bytes() + Towers::layers * Towers::value_bytes;
  Watcher watcher;
  const Observing observing(watcher);
  reset_peak_memory(default_device());
  const Checkpointing scope(Policy::budget(budget));
  const Tensors gradients = towers.gradients(towers.loss(2));
  CHECK(memory_stats(default_device()).peak_bytes <= budget);
  CHECK(std::ranges::equal(gradients, expected, same_bits));
  CHECK(watcher.drops > 0);
  CHECK(watcher.overlaps.found() == 0);
}

TEST_CASE("calls to a keep rule from the tasks of parallel_for never overlap") {
  const Towers towers;
  for (const Policy policy : {Policy::none, Policy::budget(INT64_MAX)}) {
    const Checkpointing scope(policy);
    Overlaps overlaps;
    const auto rule = [&](const ValueInfo& value) {
      overlaps.call();
      return keep::matmuls(value);
    };
    const Tensor loss = checkpoint(rule, [&] { return towers.loss(2); });
    CHECK(overlaps.calls >= Towers::layers * 2 * 3);
    CHECK(overlaps.found() == 0);
  }
}

/// A copy, whose replay waits for that of another thread.
class Rendezvous final : public Op {
 public:
  Rendezvous(Meeting& meeting, int& runs) : meeting_(meeting), runs_(runs) {}
  std::string_view name() const override { return "rendezvous"; }
  Tensors forward(const Tensors& inputs) const override {
    if (++runs_ == 2 && !meeting_.arrive()) fail("a replay held up another thread's");
    return {clone(inputs[0])};
  }
  Reads reads(const Needs& /*needs*/) const override { return {}; }
  Tensors backward(const BackwardArgs& args) const override { return {args.grad()}; }

 private:
  Meeting& meeting_;
  int& runs_;
};

TEST_CASE("replays on two threads run at the same time, in regions and under budgets") {
  constexpr int64_t count = 1024;
  for (const bool by_region : {true, false}) {
    CAPTURE(by_region);
    Meeting meeting(2);
    const Tensor x = randn({count}).set_requires_grad();
    std::array<int, 2> runs{};
    Tensors losses;
    for (int& its_runs : runs) {
      const Checkpointing scope(by_region ? Policy::none : Policy::budget(INT64_MAX));
      losses.push_back(
          checkpoint([&] { return sum(sin(apply_op(Rendezvous(meeting, its_runs), {x})[0])); }));
    }
    if (!by_region) {  // both copies must go to make room
      const Checkpointing scope(Policy::budget(live_bytes()));
      const Tensor room = zeros({2 * count});
    }
    auto other = std::async(std::launch::async, [&] { return grad(losses[1], {x})[0]; });
    const Tensor own = grad(losses[0], {x})[0];
    CHECK(same_bits(own, other.get()));
    CHECK(runs == std::array{2, 2});
  }
}

}  // namespace
}  // namespace encore::test
