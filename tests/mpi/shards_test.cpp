// Sharded optimizer state and offloading, beside the same replicas with neither.

#include <encore/tests/mpi/replica.h>
#include <encore/tests/nn/heavy_toy.h>

namespace encore::test {
namespace {

struct Shards : Replica {
  struct Outcome {
    Bits weights;
    int64_t state_bytes = 0;
  };

  Outcome run(const nn::TrainerOptions& chosen, bool offloads = false) {
    const TemporaryFolder folder;
    const int64_t before = live_bytes();
    HeavyToy model;
    nn::AdamW optimizer(model.parameters(), {.lr = 0.02});
    std::optional<MemoryLimit> limit;
    std::optional<Offloading> offloading;
    if (offloads) {
      limit.emplace(default_device(), before + model.weight_bytes() * 3 / 2);
      offloading.emplace(default_device(), OffloadOptions{folder.path()});
    }
    History history;
    nn::Trainer(model, optimizer, history.watching(chosen))
        .fit(dataset_of(HeavyToy::rows(12)), model);
    CHECK(history.worst() == nn::Recovery::none);
    if (chosen.shard_optimizer) CHECK_ERROR(optimizer.step(), "only a Trainer");

    Outcome outcome{state_bits(model)};
    for (const nn::Optimizer::State& state : optimizer.state()) {
      for (const Tensor& moment : state.moments) outcome.state_bytes += moment.bytes();
    }
    return outcome;
  }

  nn::TrainerOptions sharded(int64_t steps) {
    nn::TrainerOptions made = options(steps, 6);
    made.shard_optimizer = true;
    return made;
  }
};

TEST_CASE_FIXTURE(Shards, "each sharded replica holds its part of the state, and the same bits") {
  const Outcome whole = run(options(3, 6)), part = run(sharded(3));
  CHECK(part.weights == whole.weights);
  CHECK(std::abs(part.state_bytes * size() - whole.state_bytes) < whole.state_bytes / 10000);
  CHECK(run(options(3, 6), /*offloads=*/true).weights == whole.weights);
  CHECK(run(sharded(3), /*offloads=*/true).weights == whole.weights);
}

TEST_CASE_FIXTURE(Shards, "SGD can be sharded too") {
  const auto weights_after = [&](const nn::TrainerOptions& chosen) {
    HeavyToy model;
    nn::SGD optimizer(model.parameters(), {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01});
    nn::Trainer(model, optimizer, chosen).fit(dataset_of(HeavyToy::rows(12)), model);
    return state_bits(model);
  };
  CHECK(weights_after(sharded(4)) == weights_after(options(4, 6)));
}

TEST_CASE_FIXTURE(Shards, "a sharded run resumes with or without sharding") {
  const TemporaryFolder folder;
  Outcome last;
  for (int64_t step = 1; step <= 3; ++step) {
    nn::TrainerOptions next = step == 2 ? options(step, 6) : sharded(step);
    next.save = {.folder = folder / "run", .resume = true};
    last = run(next, /*offloads=*/step != 2);
  }
  CHECK(last.weights == run(options(3, 6)).weights);
}

TEST_CASE_FIXTURE(Shards, "a sharded save that fails on the first replica fails on all") {
  const TemporaryFolder folder;
  nn::TrainerOptions failing = sharded(1);
  failing.save = {.folder = folder / "run",
                  .write_files = [](const std::filesystem::path&) { fail("no room"); }};
  CHECK_ERROR(run(failing), "no room");
}

}  // namespace
}  // namespace encore::test
