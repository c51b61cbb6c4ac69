#include <pthread.h>

#include <atomic>
#include <latch>
#include <thread>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

TEST_CASE("GM1: the library's threads inherit grad mode, and other threads do not") {
  const int threads = thread_count();
  set_thread_count(3);
  const Tensor x = ones({4}).set_requires_grad();
  std::atomic<int> recorded = 0;
  const auto run_on_three_threads = [&] {
    std::latch all_running(3);
    parallel_for(3, [&](int64_t) {
      all_running.arrive_and_wait();
      recorded += (x * ones({4})).requires_grad() ? 1 : 0;
    });
  };
  const TapeStats before = tape_stats();
  {
    const NoGrad no_grad;
    run_on_three_threads();
    CHECK((tape_stats() - before).created_nodes == 0);
    std::thread([&] { recorded += (x * 2).requires_grad() ? 1 : 0; }).join();
    CHECK(recorded == 1);
  }
  run_on_three_threads();
  CHECK(recorded == 4);
  CHECK_ERROR(parallel_for(9, [](int64_t i) { i == 5 ? fail("task ", i) : void(); }), "task 5");
  set_thread_count(threads);
}

TEST_CASE("GM1: guards nest and unwind on a throw") {
  const auto throw_inside = [] {
    const NoGrad off;
    {
      const EnableGrad on;
      CHECK(grad_enabled());
    }
    CHECK_FALSE(grad_enabled());
    const Checkpointing policy(Policy::cheap);
    checkpoint([] { fail("thrown"); });
  };
  CHECK_ERROR(throw_inside(), "thrown");
  CHECK(grad_enabled());
  CHECK(current_policy() == Policy::none);
  const TapeStats before = tape_stats();
  backward(exp(exp(scalar(0).set_requires_grad())) * 2);
  CHECK((tape_stats() - before).replayed_nodes == 0);
}

TEST_CASE("GM2: a running total of losses keeps no activation or input") {
  const Tensor weight = ones({64}).set_requires_grad();
  Tensor total = scalar(0);
  int64_t after_first = 0;
  for (int step = 0; step < 1000; ++step) {
    {
      const Tensor loss = sum(gelu(randn({64}).set_requires_grad() * weight));
      backward(loss);
      total = total + loss;
    }
    if (step == 0) after_first = live_bytes();
  }
  CHECK(live_bytes() == after_first);
  CHECK_ERROR(backward(total), "tape was used");
}

void run_on_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  REQUIRE(pthread_attr_setstacksize(&attributes, size_t{256} << 10) == 0);
  const auto start = [](void* argument) -> void* {
    (*static_cast<std::function<void()>*>(argument))();
    return nullptr;
  };
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, start, &work) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

/// `link` records `ops` nodes, and leaves the values as they are.
void check_deep_chain(int64_t size, int ops, Tensor (*link)(const Tensor&)) {
  run_on_small_stack([=] {
    const Tensor x = full({size}, 3).set_requires_grad();
    const auto chain = [&] {
      Tensor y = x * 1;  // a view of the leaf itself would never need a replay
      for (int i = 0; i < 1'000'000; i += ops) y = link(y);
      return sum(y * y);
    };
    const TapeStats before = tape_stats();
    CHECK(chain().requires_grad());
    CHECK((tape_stats() - before).created_nodes >= 1'000'000);
    backward(chain());
    backward(checkpoint(chain));
    CHECK(x.grad().to_vector() == std::vector<float>(size, 12));
    CHECK((tape_stats() - before).live_nodes == 0);
    CHECK((tape_stats() - before).replayed_nodes >= 1'000'000);
  });
}

TEST_SUITE("deep") {
  TEST_CASE("GM3: a million scalar ops") {
    check_deep_chain(1, 1, [](const Tensor& y) { return y * 1; });
  }
  TEST_CASE("GM3: a million splits and concatenations") {
    check_deep_chain(2, 2, [](const Tensor& y) { return concat(split(y, 1)); });
  }
  TEST_CASE("GM3: a million views") {
    check_deep_chain(2, 2, [](const Tensor& y) { return reshape(reshape(y, {1, 2}), {2}); });
  }
}

}  // namespace
}  // namespace encore::test
