#include <algorithm>
#include <chrono>
#include <thread>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

TEST_CASE("study: each step runs the batch that before_step gave it") {
  nn::Linear layer(4, 8);
  Tensor input;
  std::vector<int> steps;
  const auto next_batch = [&](int step) {
    steps.push_back(step);
    input = randn({step + 1, 4});
  };
  const nn::StudyResult result =
      nn::study(layer, [&] { return sum(layer(input)); }, {.steps = 3, .before_step = next_batch});
  CHECK(steps == std::vector{0, 1, 2, 3});
  constexpr int64_t flops_per_row =
      int64_t{2} * 2 * 4 * 8;  // the output, and the weight's gradient
  CHECK(result.flops == flops_per_row);
  REQUIRE(result.timed_steps.size() == 3);
  Values seconds;
  for (int step = 1; step <= 3; ++step) {
    CHECK(result.timed_steps[step - 1].flops == (step + 1) * flops_per_row);
    seconds.push_back(result.timed_steps[step - 1].seconds);
  }
  std::ranges::sort(seconds);
  CHECK(result.step_seconds == seconds[1]);
}

TEST_CASE("study: before_step is not timed") {
  using Clock = std::chrono::steady_clock;
  nn::Linear layer(4, 8);
  Clock::time_point prepared;
  const auto slowly = [&](int) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    prepared = Clock::now();
  };
  const nn::StudyResult result = nn::study(layer,
                                           [&] {
                                             return sum(layer(ones({1, 4})));
                                           },
                                           {.steps = 1, .before_step = slowly});
  const std::chrono::duration<double> since = Clock::now() - prepared;
  CHECK(result.timed_steps.at(0).seconds <= since.count());
}

/// One step of a chain of layers, on `meta()`.
nn::StudyResult dry_run(Policy policy, int64_t batch) {
  const DefaultDevice there(meta());
  nn::Linear layer(16, 16);
  const auto forward = [&] {
    Tensor x = ones({batch, 16});
    for (int i = 0; i < 24; ++i) x = tanh(layer(x));
    return sum(x);
  };
  return nn::study(layer, forward, {.policy = policy, .steps = 0});
}

TEST_CASE("study: the largest fitting batch fits, and one more row does not") {
  constexpr int64_t limit = 300'000;
  const int64_t batch = nn::largest_fitting_batch(dry_run, Policy::none, limit);
  CHECK(dry_run(Policy::none, batch).peak_bytes <= limit);
  CHECK(dry_run(Policy::none, batch + 1).peak_bytes > limit);
  CHECK(nn::largest_fitting_batch(dry_run, Policy::budget(INT64_MAX), limit) > 2 * batch);
  CHECK(nn::largest_fitting_batch(dry_run, Policy::none, limit, 5) == 5);
  CHECK(nn::largest_fitting_batch(dry_run, Policy::none, 100) == 0);
  CHECK_ERROR(nn::largest_fitting_batch(dry_run, Policy::none, -1), "cannot be negative");
}

TEST_CASE("study: the least fitting budget redoes no more than it may") {
  const auto step = [](Policy policy) { return dry_run(policy, 256); };
  const int64_t whole = step(Policy::none).peak_bytes;
  const auto [bytes, result] = nn::least_fitting_budget(step, 1);
  CHECK(bytes < whole / 2);
  CHECK(result.peak_bytes <= bytes);
  CHECK(result.recomputed_flops <= result.forward_flops);
  const std::vector<nn::FittingBudget> sweep = nn::sweep_budgets(step);
  CHECK(std::ranges::is_sorted(sweep, {}, &nn::FittingBudget::bytes));
  CHECK(sweep.front().result.peak_bytes <= bytes);
  CHECK(sweep.back().result.recomputed_flops == 0);
}

}  // namespace
}  // namespace encore::test
