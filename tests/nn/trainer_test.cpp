#include <unistd.h>

#include <cmath>
#include <fstream>
#include <set>
#include <thread>

#include <encore/core/internal/portable.h>
#include <encore/tests/nn/toy_training.h>

using namespace encore;
using namespace encore::test;
using nn::Recovery;

namespace {

Values first_five(const nn::Schedule& schedule) {
  return {schedule(1), schedule(2), schedule(3), schedule(4), schedule(5)};
}

int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

}  // namespace

TEST_CASE("schedules warm up and decay") {
  using namespace nn::schedule;
  CHECK(first_five(constant()) == Values{1, 1, 1, 1, 1});
  CHECK(first_five(constant(4)) == Values{0.25, 0.5, 0.75, 1, 1});
  CHECK(first_five(linear(0, 4)) == Values{1, 0.75, 0.5, 0.25, 0});
  CHECK(first_five(linear(2, 3)) == Values{0.5, 1, 0.5, 0, 0});
  CHECK(relative_error(first_five(cosine(2, 4)), {0.5, 1, 0.75, 0.25, 0}) < 1e-12);
  CHECK(inverse_sqrt(4)(16) == 0.5);
  CHECK_ERROR(linear(5, 3), "inside its warm-up");
}

TEST_CASE("parameter groups have their own decay and rate") {
  nn::Linear layer(1, 1,
                   {.weight_init = nn::init::constant(2), .bias_init = nn::init::constant(2)});
  nn::ParameterGroups groups = nn::decay_groups(layer);
  groups[1].lr_factor = 3;
  nn::AdamW optimizer(groups, {.lr = 0.1, .weight_decay = 0.5});
  optimizer.allocate_state();
  backward(sum(layer(ones({1, 1}))));
  const int64_t allocations = memory_stats(default_device()).allocations;
  optimizer.step();
  CHECK(memory_stats(default_device()).allocations == allocations);
  // Adam's first step is the rate itself.
  CHECK_VALUES(layer.weight, 2 * (1 - 0.1 * 0.5) - 0.1);
  CHECK_VALUES(layer.bias, 2 - 0.3);
  CHECK_ERROR(optimizer.set_state({}), "cannot take the state of 0");
}

TEST_CASE("a layer that was not given its parent is reported, once") {
  struct Forgetful : nn::Module {
    nn::Linear joined{this, "joined", 2, 3}, stray{3, 1, {.bias = false}};
  } model;
  const auto loss = [&](const std::vector<float>& rows) {
    return mean(model.stray(model.joined(ones({std::ssize(rows), 2}))));
  };
  const auto data = nn::in_memory(std::vector<float>(4));
  const Warnings warnings;
  for (const Policy policy : {Policy::none, Policy::budget(1 << 30)})
    nn::Trainer(model, {.steps = 3, .policy = policy}).fit(data, loss);
  REQUIRE(Warnings::all().size() == 2);
  CHECK(Warnings::all()[1].find("shape [1, 3] that is not the model's") != std::string::npos);
  model.stray.freeze();
  nn::Trainer(model, {.steps = 3}).fit(data, loss);
  CHECK(Warnings::all().size() == 2);
}

TEST_CASE("fitting a finished run again says that it did nothing") {
  Tagger model;
  nn::Trainer trainer(model, toy_options(2, 2));
  const Warnings warnings;
  for (size_t call = 0; call < 2; ++call) {
    CHECK(trainer.fit(dataset_of(toy_rows(4)), model));
    CHECK(trainer.step() == 2);
    REQUIRE(Warnings::all().size() == call);
  }
  CHECK(Warnings::all()[0].find("the run ended at step 2") != std::string::npos);
}

TEST_CASE("an epoch takes each row once, in batches of like lengths") {
  Lengths lengths(103);
  for (size_t row = 0; row < lengths.size(); ++row)
    lengths[row] = static_cast<int64_t>(row * 37 % 103);
  nn::BatchOrder order(103, {.batch = 10, .seed = 4, .lengths = lengths});
  REQUIRE(order.steps_per_epoch() == 11);
  std::vector<Ids> epochs(2);
  for (int64_t step = 1; step <= 22; ++step) {
    const Ids batch = order.batch(step);
    const auto [least, most] =
        std::ranges::minmax(batch, {}, [&](int64_t row) { return lengths[row]; });
    CHECK(lengths[most] - lengths[least] < 10);
    epochs[(step - 1) / 11].insert(epochs[(step - 1) / 11].end(), batch.begin(), batch.end());
  }
  CHECK(epochs[0] != epochs[1]);
  for (const Ids& epoch : epochs) {
    CHECK(epoch.size() == 103);
    CHECK(std::set(epoch.begin(), epoch.end()).size() == 103);
  }
  CHECK(order.batch(1).front() == epochs[0].front());
  CHECK(nn::BatchOrder(5, {.batch = 3, .shuffle = false}).batch(4) == Ids{3, 4});
  CHECK_ERROR(nn::BatchOrder(5, {.lengths = {1}}), "1 lengths for 5 rows");
}

TEST_CASE("Trainer gives the bits of a hand-written loop") {
  const Rows rows = toy_rows(7);
  Tagger by_hand;
  by_hand.freeze("embedding");
  nn::AdamW optimizer(nn::decay_groups(by_hand), {.weight_decay = 0.1});
  const nn::Schedule schedule = nn::schedule::linear(2, 6);
  nn::BatchOrder order(7, {.batch = 3, .seed = 3});
  Values losses;
  Values norms;
  for (int64_t step = 1; step <= 6; ++step) {
    Rows batch;
    for (const int64_t row : order.batch(step)) batch.push_back(rows[row]);
    const Tensor loss = by_hand(batch).value;
    backward(loss);
    losses.push_back(loss.item());
    norms.push_back(nn::clip_grad_norm(by_hand.parameters(), 0.5));
    optimizer.set_learning_rate(0.02 * schedule(step));
    optimizer.step();
    optimizer.zero_grad();
  }
  REQUIRE(norms[0] > 0.5);

  Tagger model;
  model.eval();
  History history;
  nn::Trainer trainer(model, history.watching({.epochs = 2,
                                               .batch = 3,
                                               .adamw = {.lr = 0.02, .weight_decay = 0.1},
                                               .schedule = schedule,
                                               .clip = 0.5,
                                               .freeze = {"embedding"},
                                               .seed = 3}));
  CHECK(trainer.fit(nn::in_memory(rows), model));
  CHECK(model.is_training());
  CHECK(history.losses == losses);
  CHECK(history.steps[0].grad_norm == norms[0]);
  CHECK(history.steps[0].learning_rate == 0.01);
  CHECK(state_bits(model) == state_bits(by_hand));
}

TEST_CASE("OM5: splitting and accumulating keep the loss") {
  const std::vector<std::vector<float>> rows{{4}, {1, 1, 1}};
  for (const int way : {0, 1, 2}) {
    for (const bool summed : {false, true}) {
      Scale model;
      nn::SGD optimizer(model.parameters(), {.lr = 0.1});
      History history;
      nn::Trainer trainer(
          model, optimizer,
          history.watching(
              {.batch = 2, .micro_batch = way == 1 ? 1 : 0, .clip = 0, .warn_of_recovery = false}));
      trainer.fit(nn::in_memory(rows), [&](const std::vector<std::vector<float>>& some) {
        if (way == 2 && some.size() > 1) throw OutOfMemory("too many rows");
        const nn::Loss loss = model(some);
        return summed ? nn::Loss(loss.value * loss.count, 0) : loss;
      });
      const double expected = summed ? 7 : 1.75;
      CHECK(relative_error(history.losses, {expected}) < 1e-6);
      CHECK(history.worst() == (way == 2 ? Recovery::split : Recovery::none));
      CHECK_VALUES(model.weight, 1 - 0.1 * expected);
    }
  }
}

TEST_CASE("under falling limits a run recomputes, then splits, and keeps its losses") {
  const Rows rows = toy_rows(12, 12, 16);
  for (const double dropout : {0.0, 0.2}) {
    const TaggerOptions shape{.layers = 4, .dropout = dropout};
    Tagger unlimited(shape);
    int64_t idle = 0;
    nn::TrainerOptions watch = toy_options(2, 8);
    watch.on_step = [&](const nn::StepReport&) { idle = live_bytes(); };
    const History expected = train(unlimited, rows, watch);
    const int64_t needed =
        std::max(expected.steps[0].peak_bytes, expected.steps[1].peak_bytes) - idle;

    std::vector<Recovery> ways;
    for (const int64_t percent : {100, 80, 60, 25, 15}) {
      CAPTURE(percent);
      Tagger model(shape);
      const History history = train(model, rows, toy_options(2, 8), needed * percent / 100);
      ways.push_back(history.worst());
      if (history.worst() <= Recovery::recompute) {
        CHECK(history.losses == expected.losses);
        CHECK(state_bits(model) == state_bits(unlimited));
      } else if (dropout == 0) {
        CHECK(relative_error(history.losses, expected.losses) < 1e-5);
        CHECK(relative_error(all_weights(model), all_weights(unlimited)) < 1e-4);
      }
    }
    CHECK(ways == std::vector{Recovery::none, Recovery::recompute, Recovery::recompute,
                              Recovery::split, Recovery::split});
  }
}

TEST_CASE("only the row that cannot fit is skipped, and it is reported") {
  Rows rows = toy_rows(3);
  Tagger without;
  const History expected = train(without, rows, toy_options(1, 3));
  rows.insert(rows.begin() + 1, Ids(2000, 1));
  Tagger model;
  nn::TrainerOptions options = toy_options(1, 4);
  options.warn_of_recovery = true;
  const Warnings warnings;
  const History history = train(model, rows, options, 20'000);
  CHECK(history.worst() == Recovery::skipped);
  CHECK(history.steps[0].skipped_rows == Ids{1});
  CHECK(relative_error(history.losses, expected.losses) < 1e-6);
  CHECK(relative_error(all_weights(model), all_weights(without)) < 1e-4);
  REQUIRE(Warnings::all().size() == 1);
  CHECK(Warnings::all()[0].starts_with("step 1 ran out of memory: it went without row 1,"));
}

TEST_CASE("OM3: whichever allocation fails, the retry leaves no trace") {
  struct Outcome {
    Bits gradients, state;
    RandomKey random;
    int64_t live = 0;
    bool operator==(const Outcome&) const = default;
  };
  const Rows rows = toy_rows(4, 2, 4);
  const auto run = [&](int64_t nth, Outcome& outcome) {
    Tagger model({.layers = 2, .dropout = 0.3, .batch_norm = true});
    nn::TrainerOptions options = toy_options(1, 4);
    options.micro_batch = 2;
    options.before_update = [&](const nn::StepReport&) {
      for (const Tensor& x : model.parameters()) outcome.gradients.push_back(to_bytes(x.grad()));
    };
    History history;
    nn::Trainer trainer(model, history.watching(options));
    const FailOnce failure(nth);
    trainer.fit(dataset_of(rows), [&](const Rows& some) {
      nn::Loss loss = model(some);
      outcome.random = default_generator().state();
      return loss;
    });
    outcome.state = state_bits(model);
    outcome.live = live_bytes();
    CHECK(history.worst() == (failure.has_failed() ? Recovery::recompute : Recovery::none));
    return failure.has_failed();
  };
  Outcome expected;
  REQUIRE_FALSE(run(INT64_MAX, expected));
  int64_t nth = 1;
  for (Outcome outcome; run(nth, outcome); outcome = {}, nth += failure_stride()) {
    CAPTURE(nth);
    CHECK(outcome == expected);
  }
  CHECK(nth > 100);
}

TEST_CASE("OM4: recovery needs no memory, and endless skipping is an error") {
  const Rows rows = toy_rows(4);
  Tagger model({.batch_norm = true});
  const Bits before = state_bits(model);

  SUBCASE("a failed pass is freed while its exception is held") {
    const int64_t idle = live_bytes();
    try {
      const MemoryLimit limit(default_device(), idle + 3000);
      backward(model(rows).value);
      FAIL("it fitted");
    } catch (const OutOfMemory&) {
      model.zero_grad();
      CHECK(live_bytes() == idle);
    }
  }
  SUBCASE("nothing fits from the first batch on") {
    nn::TrainerOptions options = toy_options(100, 2);
    options.most_skipped_steps = 3;
    options.autocast = DType::f16;
    History history;
    nn::Trainer trainer(model, history.watching(options));
    const MemoryLimit limit(default_device(), live_bytes());
    CHECK_THROWS_WITH_AS(trainer.fit(dataset_of(rows), model),
                         doctest::Contains("not even one row fitted in the last 3 steps"),
                         OutOfMemory);
    REQUIRE(history.steps.size() == 3);
    for (const nn::StepReport& report : history.steps) {
      CHECK((report.recovered == Recovery::skipped && !report.updated && std::isnan(report.loss)));
      CHECK(report.skipped_rows.size() == 2);
    }
    CHECK(trainer.loss_scale() == 65536);
    CHECK(state_bits(model) == before);
  }
  SUBCASE("a short run that learnt nothing is no success") {
    CHECK_THROWS_AS(train(model, rows, toy_options(2, 2), 0), OutOfMemory);
  }
  SUBCASE("the optimizer's state is made before the first batch") {
    const MemoryLimit limit(default_device(), live_bytes() + 100);
    CHECK_THROWS_WITH_AS(nn::Trainer{model}, doctest::Contains("optimizer's state"), OutOfMemory);
  }
}

TEST_CASE("OM6: the stand-in pass fires hooks and changes nothing") {
  const Rows rows{{1, 2, 3, 4}, {5, 6, 1}, Ids(9, 2), Ids(9, 3), {2, 4}, {6, 5, 4}};
  const auto run = [&](double stand_in_factor) {
    Tagger model({.dropout = 0.2, .batch_norm = true});
    int hooks = 0;
    add_grad_hook(model.head->weight, [&](const Tensor&) { ++hooks; });
    std::vector<Bits> states;
    nn::TrainerOptions options = toy_options(3, 2);
    options.shuffle = false;
    options.on_step = [&](const nn::StepReport& report) {
      CHECK(hooks == report.step);
      CHECK(report.updated == (report.step != 2));
      states.push_back(state_bits(model));
    };
    std::vector<Rows> seen;
    nn::Trainer(model, options).fit(dataset_of(rows), [&](const Rows& some) {
      if (some[0].size() == 9) throw OutOfMemory("too long");
      seen.push_back(some);
      const nn::Loss loss = model(some);
      return nn::Loss(loss.value * (some.size() == 1 ? stand_in_factor : 1), loss.count);
    });
    CHECK(seen == std::vector<Rows>{{rows[0], rows[1]}, {rows[1]}, {rows[5], rows[4]}});
    CHECK(states.at(1) == states.at(0));
    return states.at(2);
  };
  const RandomKey random = default_generator().state();
  CHECK(run(NAN) == run(1));
  CHECK(default_generator().state() == random);
}

TEST_CASE("OM6: of a 1 GB first batch, one row is kept, on the host") {
  constexpr int64_t rows = 1024;
  constexpr int64_t row_bytes = 1 << 20;
  const Device device = default_device();
  // The rows are never read, so on the CPU the system need not supply their pages.
  const int64_t count = device == cpu() ? rows : 4;
  Tensor all = empty({count, row_bytes / 4});
  Scale model;
  nn::TrainerOptions options{.steps = 1, .batch = count};
  int64_t on_host = 0;
  int64_t on_device = 0;
  options.on_step = [&](const nn::StepReport&) {
    all = {};
    on_host += memory_stats(cpu()).live_bytes;
    on_device += memory_stats(device).live_bytes;
  };
  nn::Trainer trainer(model, options);
  on_host = -memory_stats(cpu()).live_bytes + (device == cpu() ? all.bytes() : 0);
  on_device = -memory_stats(device).live_bytes + all.bytes();
  trainer.fit(nn::Dataset<Tensor>{count, [&](int64_t row) { return select(all, 0, row); }},
              [&](const Tensors&) { return sum(model.weight); });
  CHECK(on_host == row_bytes);
  CHECK(on_device == (device == cpu() ? row_bytes : 0));
}

TEST_CASE("MP5: an overflow lowers the scale, and the schedule waits") {
  Tagger model;
  nn::TrainerOptions options = toy_options(12, 4);
  options.autocast = DType::f16;
  options.loss_scaling.initial_scale = 0x1p24;
  options.schedule = nn::schedule::constant(10);
  options.micro_batch = 3;
  const History history = train(model, toy_rows(4), options);
  REQUIRE_FALSE(history.steps.front().updated);
  const auto first = std::ranges::find(history.steps, true, &nn::StepReport::updated);
  REQUIRE(first != history.steps.end());
  CHECK(first->learning_rate == doctest::Approx(0.002));
  Tagger plain;
  const nn::StepReport expected = train(plain, toy_rows(4), toy_options(1, 4)).steps[0];
  CHECK(first->loss == doctest::Approx(expected.loss).epsilon(0.01));
  CHECK(first->grad_norm == doctest::Approx(expected.grad_norm).epsilon(0.01));
}

TEST_CASE("gradients that are not finite change nothing, and not for ever") {
  Scale model;
  const Warnings warnings;
  nn::Trainer trainer(model, {.steps = 9, .most_skipped_steps = 2});
  CHECK_ERROR(trainer.fit(nn::in_memory<std::vector<float>>({{NAN}}), model),
              "last 2 steps: the gradients are not finite");
  CHECK(Warnings::all().size() == 2);
  CHECK_VALUES(model.weight, 1);
}

TEST_CASE("evaluation records nothing, splits what does not fit, and changes no later step") {
  const Rows rows = toy_rows(7);
  const TaggerOptions shape{.dropout = 0.2, .batch_norm = true};
  Tagger undisturbed(shape);
  train(undisturbed, rows, toy_options(2, 4));

  Tagger model(shape);
  std::optional<nn::Trainer> trainer;
  nn::TrainerOptions options = toy_options(2, 4);
  options.on_step = [&](const nn::StepReport&) {
    const nn::Evaluation result = trainer->evaluate(dataset_of(rows), [&](const Rows& some) {
      CHECK((!grad_enabled() && !model.is_training()));
      if (some.size() > 2) throw OutOfMemory("too many rows");
      nn::Loss loss = model(some);
      loss.tallies["rows"] = static_cast<double>(some.size());
      return loss;
    });
    CHECK(model.is_training());
    CHECK(result.tallies.at("rows") == 7);
    const nn::EvalMode mode;
    CHECK(result.loss == doctest::Approx(model(rows).value.item()).epsilon(1e-5));
  };
  trainer.emplace(model, options).fit(dataset_of(rows), model);
  CHECK(state_bits(model) == state_bits(undisturbed));
}

TEST_CASE("GM1: rows are loaded ahead on a thread, without a tape and from their own randomness") {
  const auto run = [](int64_t micro_batch) {
    Scale model;
    const auto caller = std::this_thread::get_id();
    const nn::Dataset<std::vector<float>> data{
        6, [&](int64_t) {
          if (std::this_thread::get_id() == caller || grad_enabled())
            fail("loaded in the wrong place");
          return rand({2}).to_vector();
        }};
    std::set<std::vector<float>> seen;
    nn::Trainer(model, {.epochs = 2, .batch = 3, .micro_batch = micro_batch})
        .fit(data, [&](const std::vector<std::vector<float>>& rows) {
          seen.insert(rows.begin(), rows.end());
          return model(rows);
        });
    return seen;
  };
  CHECK(run(0).size() == 12);
  CHECK(run(0) == run(1));
}

TEST_CASE("a callback may thaw a layer") {
  Tagger model;
  const Tensor first = clone(model.head->weight.detach());
  nn::TrainerOptions options = toy_options(2, 2);
  options.freeze = {"head"};
  options.on_step = [&](const nn::StepReport& report) {
    CHECK(same_bits(model.head->weight, first) == (report.step == 1));
    model.unfreeze();
  };
  train(model, toy_rows(4), options);
}

TEST_CASE("Trainer explains misuse") {
  Tagger model;
  const auto data = dataset_of(toy_rows(4));
  CHECK_ERROR(nn::Trainer(model, {.steps = 1, .epochs = 1}), "steps or epochs, not both");
  CHECK_ERROR(nn::Trainer(model, {.batch = 0}), "batch must be at least 1");
  CHECK_ERROR(nn::Trainer(model, {.save = {.resume = true}}), "need save.folder");
  nn::Trainer trainer(model, {.batch = 2, .shuffle = false});
  CHECK_ERROR(trainer.fit(dataset_of({}), model), "no rows");
  CHECK_ERROR(trainer.fit(data, [&](const Rows&) { return ones({2}); }), "one element");
  CHECK_ERROR(trainer.fit(data, [&](const Rows&) { return nn::ModelOutput(); }), "no loss");
  const nn::Dataset<Ids> broken{
      4, [](int64_t row) { return row < 2 ? Ids{1} : throw Error("bad row"); }};
  CHECK_ERROR(trainer.fit(broken, model), "bad row");
  CHECK(trainer.step() == 1);
  model.freeze();
  CHECK_ERROR(nn::Trainer{model}, "every parameter is frozen");
}

TEST_CASE("over 2,000 steps of varying lengths, memory stays flat" * doctest::test_suite("deep")) {
  Tagger model({.layers = 1, .dropout = 0.1});
  std::map<int64_t, MemoryStats> ledger;
  std::map<int64_t, int64_t> resident;
  nn::TrainerOptions options = toy_options(2000, 2);
  options.on_step = [&](const nn::StepReport& report) {
    if (report.step % 500 != 0) return;
    ledger[report.step] = memory_stats(default_device());
    resident[report.step] = resident_bytes();
  };
  nn::Trainer(model, options).fit(dataset_of(toy_rows(500, 1, 300)), model);
  INFO("resident bytes: ", resident[500], " then ", resident[2000]);
  CHECK(ledger.at(2000).live_bytes == ledger.at(500).live_bytes);
  CHECK(ledger.at(2000).reserved_bytes == ledger.at(500).reserved_bytes);
#ifndef ENCORE_ASAN  // which holds on to what is freed, and finds leaks by itself
  CHECK(resident.at(2000) - resident.at(500) < 256 << 10);
#endif
}
