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

}  // namespace
}  // namespace encore::test
