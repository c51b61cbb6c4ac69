// Runs under mpirun. Each replica finds what a single process gives, to compare with.

#include <cmath>
#include <csignal>
#include <cstdlib>

#include <encore/tests/mpi/replica.h>

using namespace encore;
using namespace encore::test;
using nn::Recovery;

TEST_CASE_FIXTURE(Replica, "replicas follow the single process, with uneven shares") {
  REQUIRE(size() > 1);
  const Rows rows = toy_rows(11);  // batches of 5, 5 and 1
  Tagger alone;
  const History expected = train(alone, rows, toy_options(9, 5));
  for (const int64_t micro_batch : {0, 1}) {
    Tagger model({.seed = 1 + static_cast<uint64_t>(rank())});
    nn::TrainerOptions shared = options(9, 5);
    shared.micro_batch = micro_batch;
    const History history = train(model, rows, shared);
    INFO("error: ", relative_error(history.losses, expected.losses));
    CHECK(relative_error(history.losses, expected.losses) < 1e-5);
    CHECK(history.steps[0].grad_norm == doctest::Approx(expected.steps[0].grad_norm));
    CHECK(relative_error(all_weights(model), all_weights(alone)) < 1e-4);
    check_all_alike(model);
  }
#ifdef ENCORE_NCCL_STAND_IN
  const bool on_gpus = default_device() != cpu();
  const bool own_gpus = on_gpus && size() <= cuda_device_count();
  CHECK((host_sums == 0) == own_gpus);
  CHECK(Warnings::all().empty() == (!on_gpus || own_gpus || rank() > 0));
#endif
}

TEST_CASE_FIXTURE(Replica, "replicas follow the single process, with one out of memory") {
  const Rows rows = toy_rows(12, 12, 16);
  const TaggerOptions shape{.layers = 4};
  Tagger alone(shape);
  const History expected = train(alone, rows, toy_options(3, 12));
  Tagger unlimited(shape);
  int64_t idle = 0;
  nn::TrainerOptions watch = options(3, 12);
  watch.on_step = [&](const nn::StepReport&) { idle = live_bytes(); };
  const int64_t needed = train(unlimited, rows, watch).steps[0].peak_bytes - idle;
  for (const auto& [percent, way] : {std::pair(70, Recovery::recompute), {20, Recovery::split}}) {
    Tagger model(shape);
    const auto limit = rank() == 1 ? std::optional(needed * percent / 100) : std::nullopt;
    const History history = train(model, rows, options(3, 12), limit);
    INFO("error: ", relative_error(history.losses, expected.losses));
    CHECK(history.worst() == way);
    CHECK(relative_error(history.losses, expected.losses) < 1e-5);
    if (way == Recovery::recompute) CHECK(state_bits(model) == state_bits(unlimited));
    check_all_alike(model);
  }
}

TEST_CASE_FIXTURE(Replica, "sums begin during backward") {
  Tagger model({.layers = 4});
  int64_t begun = -sums();
  add_grad_hook(model.embedding->weight, [&](const Tensor&) { begun += sums(); });
  train(model, toy_rows(6), options(1, 6));
  CHECK(begun > 0);
}

TEST_CASE_FIXTURE(Replica, "OM1: each replica skips another layer, and one layer all skip") {
  struct Wider : Tagger {
    using Tagger::Tagger;
    nn::Parameter unused{this, "unused", ones({2, 2})};
  } model({.layers = 3});
  model.left_out = rank();
  const Tensor first = clone((*model.blocks)[rank()].up.weight.detach());
  nn::TrainerOptions shared = options(3, 6);
  shared.policy = Policy::layers;
  train(model, toy_rows(6), shared);
  check_all_alike(model);
  CHECK_FALSE(same_bits((*model.blocks)[rank()].up.weight, first));
  CHECK_VALUES(model.unused, 1, 1, 1, 1);  // not even decayed
}

TEST_CASE_FIXTURE(Replica, "OM2: whichever allocation fails on one replica, all decide alike") {
  const Rows rows = toy_rows(6, 2, 4);
  const auto run = [&](int64_t nth, Bits& state) {
    Tagger model({.layers = 1, .dropout = 0.3, .batch_norm = true});
    nn::TrainerOptions shared = options(1, 6);
    shared.autocast = DType::f16;
    shared.loss_scaling.initial_scale = 256;
    History history;
    nn::Trainer trainer(model, history.watching(shared));
    const FailOnce failure(rank() == 1 ? nth : INT64_MAX);
    trainer.fit(dataset_of(rows), model);
    const bool failed = gather(failure.has_failed() ? "failed" : "")[1] == "failed";
    CHECK(history.worst() == (failed ? Recovery::recompute : Recovery::none));
    CHECK(history.steps.at(0).updated);
    CHECK(trainer.loss_scale() == 256);
    state = state_bits(model);
    return failed;
  };
  Bits expected;
  REQUIRE_FALSE(run(INT64_MAX, expected));
  int64_t nth = 1;
  for (Bits state; run(nth, state); nth += failure_stride()) CHECK(state == expected);
  CHECK(nth > 50);
}

TEST_CASE_FIXTURE(Replica, "OM2: the sums and the first update need no memory") {
  Tagger model;
  const MemoryLimit restore(default_device(), std::nullopt);
  add_grad_hook(model.embedding->weight, [&](const Tensor&) {
    if (rank() == 1) set_memory_limit(default_device(), 0);
  });
  nn::Trainer trainer(model, options(1, 6));
  trainer.fit(dataset_of(toy_rows(6)), model);
  set_memory_limit(default_device(), std::nullopt);
  Tagger unlimited;
  train(unlimited, toy_rows(6), options(1, 6));
  CHECK(state_bits(model) == state_bits(unlimited));
}

TEST_CASE_FIXTURE(Replica, "OM2: any other exception stops every replica") {
  const auto trip = [&](bool here) {
    if (here && rank() == 1) throw Error("a bug");
  };
  for (int place = 0; place < 6; ++place) {
    CAPTURE(place);
    Tagger model;
    add_grad_hook(model.embedding->weight, [&](const Tensor&) { trip(place == 0); });
    std::optional<nn::Trainer> trainer;
    const Rows rows = toy_rows(6);
    const nn::Dataset<Ids> data{6, [&](int64_t row) { return trip(place == 1), rows[row]; }};
    nn::TrainerOptions shared = options(2, 6);
    shared.before_update = [&](const nn::StepReport&) { trip(place == 2); };
    shared.on_step = [&](const nn::StepReport&) {
      trip(place == 3);
      trainer->evaluate(data, [&](const Rows& some) { return trip(place == 4), model(some); });
    };
    trainer.emplace(model, shared);
    const std::string error = error_of([&] {
      trainer->fit(data, [&](const Rows& some) { return trip(place == 5), model(some); });
    });
    CHECK(error == (rank() == 1 ? "a bug" : "replica 1: a bug"));
    check_all_alike(model);
  }
  Tagger model;
  const MemoryLimit limit(default_device(), rank() == 1 ? live_bytes() : INT64_MAX);
  CHECK_THROWS_AS(nn::Trainer(model, options(1, 6)), OutOfMemory);
}

TEST_CASE_FIXTURE(Replica, "replicas that disagree get an error, not a hang") {
  Tagger other({.layers = 1 + rank()});
  CHECK_ERROR(nn::Trainer(other, options(1, 6)), "differ in their models");
  Tagger model;
  CHECK_ERROR(train(model, toy_rows(6 + rank()), options(1, 6)), "differ in their data");
  std::optional<nn::Trainer> trainer;
  nn::TrainerOptions shared = options(2, 6);
  const auto data = dataset_of(toy_rows(6));
  shared.on_step = [&](const nn::StepReport&) {
    if (rank() == 0) trainer->evaluate(data, model);
  };
  CHECK_ERROR(trainer.emplace(model, shared).fit(data, model), "must make the same calls");
}

TEST_CASE_FIXTURE(Replica, "OM4: a replica with no memory sends zeros, but not for ever") {
  const Rows rows = toy_rows(6);
  Tagger model;
  nn::TrainerOptions shared = options(10, 6);
  shared.most_skipped_steps = 3;
  History history;
  nn::Trainer trainer(model, history.watching(shared));
  {
    const MemoryLimit limit(default_device(), rank() == 1 ? live_bytes() : INT64_MAX);
    CHECK_THROWS_WITH_AS(trainer.fit(dataset_of(rows), model), doctest::Contains("on replica 1"),
                         OutOfMemory);
  }
  REQUIRE(history.steps.size() == 3);
  const nn::StepReport& first = history.steps[0];
  CHECK((first.updated && first.recovered == Recovery::skipped));
  CHECK(std::ssize(first.skipped_rows) == 6 / size());
  Rows others;
  for (int64_t row = 0; row < 6; ++row) {
    if (std::ranges::count(first.skipped_rows, row) == 0) others.push_back(rows[row]);
  }
  Tagger alone;
  const nn::StepReport expected = train(alone, others, toy_options(1, 6)).steps[0];
  CHECK(first.loss == doctest::Approx(expected.loss));
  CHECK(first.grad_norm == doctest::Approx(expected.grad_norm));
  check_all_alike(model);
}

TEST_CASE_FIXTURE(Replica, "OM5: spreading rows over replicas keeps the loss") {
  const auto data = nn::in_memory<std::vector<float>>({{4}, {1, 1, 1}});
  Scale model;
  nn::SGD optimizer(model.parameters(), {.lr = 0.1});
  History history;
  nn::Trainer trainer(model, optimizer,
                      history.watching({.batch = 2, .clip = 0, .replicas = this}));
  CHECK(trainer.evaluate(data, model).loss == doctest::Approx(1.75));
  trainer.fit(data, model);
  CHECK(relative_error(history.losses, {1.75}) < 1e-6);
  CHECK_VALUES(model.weight, 1 - 0.175);
}

TEST_CASE_FIXTURE(Replica, "OM6: a replica whose share ran out runs its row at weight zero") {
  const Rows rows = toy_rows(3, 2, 5);
  const TaggerOptions shape{.dropout = 0.2, .batch_norm = true};
  Tagger alone(shape);
  train(alone, rows, toy_options(3, 1));
  Tagger model(shape);
  int hooks = 0;
  add_grad_hook(model.head->weight, [&](const Tensor&) { ++hooks; });
  nn::Trainer(model, options(3, 1)).fit(dataset_of(rows), [&](const Rows& some) {
    CHECK((some.size() == 1 && std::ranges::count(rows, some[0]) > 0));
    const nn::Loss loss = model(some);
    return nn::Loss(loss.value * (rank() > 0 ? NAN : 1), loss.count);
  });
  CHECK(hooks == 3);
  CHECK(model.norm->num_batches_tracked.item<int64_t>() == (rank() == 0 ? 3 : 0));
  CHECK(relative_error(model.head->weight, alone.head->weight) < 1e-4);
}

TEST_CASE_FIXTURE(Replica, "one replica's stop saves for all, and the job resumes bit for bit") {
  const TemporaryFolder scratch;  // each replica has another: only the first's is used
  const Rows rows = toy_rows(12, 2, 5);
  Tagger whole({.dropout = 0.2, .batch_norm = true});
  train(whole, rows, options(4, 6));
  nn::TrainerOptions shared = options(4, 6);
  shared.save = {.folder = scratch / "run", .resume = true};
  {
    Tagger model({.dropout = 0.2, .batch_norm = true});
    nn::Trainer trainer(model, shared);
    CHECK_FALSE(trainer.fit(dataset_of(rows), [&](const Rows& some) {
      if (rank() == 1 && trainer.step() == 1) trainer.request_stop();
      return model(some);
    }));
  }
  CHECK(nn::holds_saved_run(scratch / "run") == (rank() == 0));
  Tagger model({.dropout = 0.2, .batch_norm = true, .seed = 9});
  CHECK(train(model, rows, shared).steps.at(0).step == 3);
  CHECK(all_weights(model) == all_weights(whole));
  if (rank() == 0) CHECK(state_bits(model) == state_bits(whole));
}

#ifdef ENCORE_NCCL_STAND_IN
TEST_CASE_FIXTURE(Replica, "the stand-in for NCCL refuses sums in another order" *
                               doctest::test_suite("nccl")) {
  const std::string group = gather(internal::new_nccl_group())[0];
  const auto sums =
      internal::join_nccl_group(internal::backend_of(default_device()), group, rank(), size());
  const Tensors buckets{full({3}, rank() + 1), full({5}, 1)};
  sums->start(internal::view_of(buckets[0]));
  sums->finish();
  CHECK_VALUES(buckets[0], 3, 3, 3);
  sums->start(internal::view_of(buckets[rank()]));
  sums->start(internal::view_of(buckets[1 - rank()]));
  CHECK_ERROR(sums->finish(), "the ranks' calls differ");
}
#endif

// Each of these ends the job, and CMake checks its message.
TEST_SUITE("fatal") {
  TEST_CASE_FIXTURE(Replica, "exit") {
    Tagger model;
    nn::Trainer(model, options(2, 6)).fit(dataset_of(toy_rows(6)), [&](const Rows& some) {
      if (rank() == 1) std::exit(3);
      return model(some);
    });
  }

  TEST_CASE_FIXTURE(Replica, "kill") {
    Tagger model;
    add_grad_hook(model.embedding->weight, [&](const Tensor&) {
      if (rank() == 1) std::raise(SIGKILL);
    });
    train(model, toy_rows(6), options(2, 6));
  }
}
