// Training and studying under offloading. The expected bits are those of the run without a limit.

#include <encore/tests/nn/heavy_toy.h>
#include <encore/tests/nn/suite_models.h>

namespace encore::test {
namespace {

struct Outcome {
  History history;
  Bits weights;
};

/// With a share, under a limit of that much of the weights.
Outcome train_heavy(nn::TrainerOptions options, std::optional<double> share, bool sgd = false,
                    bool to_host = false) {
  const Warnings quiet;
  const TemporaryFolder folder;
  const DefaultDevice there(options.dry_run ? meta() : default_device());
  const int64_t before = live_bytes();
  HeavyToy model;
  std::optional<MemoryLimit> limit;
  if (share) {
    limit.emplace(
        default_device(),
        before + static_cast<int64_t>(*share * static_cast<double>(model.weight_bytes())));
    options.offload = to_host ? OffloadOptions{.to_host = true} : OffloadOptions{folder.path()};
    options.offload->flops_per_byte = 10;
  }
  Outcome outcome;
  nn::SGD plain(model.parameters(), {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01});
  options = outcome.history.watching(options);
  const auto trainer = sgd ? std::make_unique<nn::Trainer>(model, plain, options)
                           : std::make_unique<nn::Trainer>(model, options);
  trainer->fit(dataset_of(HeavyToy::rows(10)), model);
  if (!options.dry_run) outcome.weights = state_bits(model);
  return outcome;
}

void check_same(const Outcome& actual, const Outcome& expected) {
  CHECK(actual.history.worst() == nn::Recovery::none);
  CHECK(actual.history.losses == expected.history.losses);
  CHECK(actual.weights == expected.weights);
}

TEST_CASE(
    "offload: training in less than the weights gives the same bits, and a dry run its bytes") {
  const auto with = [](auto change) {
    nn::TrainerOptions options = toy_options(3, 4);
    options.clip = 0.5;
    change(options);
    return options;
  };
  for (nn::TrainerOptions options :
       {with([](auto&) {}), with([](auto& o) { o.micro_batch = 2; }),
        with([](auto& o) { o.policy = Policy::layers; }),
        with([](auto& o) { o.autocast = DType::f16, o.loss_scaling.initial_scale = 256; })}) {
    const Outcome expected = train_heavy(options, {});
    for (const double share : {0.4, 2.5}) {
      CAPTURE(share);
      options.dry_run = false;
      const Outcome real = train_heavy(options, share);
      check_same(real, expected);
      options.dry_run = true;
      const Outcome dry = train_heavy(options, share);
      for (size_t i = 0; i < real.history.steps.size(); ++i) {
        const nn::StepReport &is = real.history.steps[i], &predicted = dry.history.steps.at(i);
        CHECK(is.offload.written_bytes > 0);
        CHECK(predicted.offload.written_bytes == is.offload.written_bytes);
        CHECK(predicted.offload.read_bytes == is.offload.read_bytes);
        CHECK(predicted.peak_bytes == is.peak_bytes);
      }
    }
  }
}

TEST_CASE("offload: SGD, a callback that sees the gradients, a budget, and the host as the place") {
  nn::TrainerOptions options = toy_options(2, 4);
  check_same(train_heavy(options, 0.9, true), train_heavy(options, {}, true));
  const Outcome expected = train_heavy(options, {});
  if (default_device() != cpu()) check_same(train_heavy(options, 0.5, false, true), expected);
  options.before_update = [](const nn::StepReport&) {};
  check_same(train_heavy(options, 0.9), expected);

  const int64_t budget = live_bytes() + 100'000;
  options = toy_options(2, 4);
  options.policy = Policy::budget(budget);
  const Outcome budgeted = train_heavy(options, 100);
  check_same(budgeted, expected);
  CHECK(budgeted.history.steps[1].peak_bytes <= budget);
}

TEST_CASE("offload: with room for everything, a step writes nothing") {
  for (const nn::StepReport& step : train_heavy(toy_options(2, 4), 8).history.steps)
    CHECK(step.offload.written_bytes == 0);
}

TEST_CASE("offload: frozen weights are not written again") {
  nn::TrainerOptions options = toy_options(3, 1);
  options.freeze = {"embedding", "blocks"};
  const nn::StepReport last = train_heavy(options, 0.2).history.steps.back();
  CHECK(last.offload.read_bytes > 40'000);
  CHECK(last.offload.written_bytes < 3 * HeavyToy::width * HeavyToy::width * 4);
}

TEST_CASE("offload: a run resumes with or without it, and evaluates") {
  const Outcome expected = train_heavy(toy_options(4, 4), {});
  for (const bool at_first : {false, true}) {
    const TemporaryFolder folder;
    nn::TrainerOptions options = toy_options(2, 4);
    options.save = {.folder = folder / "run", .resume = true};
    train_heavy(options, at_first ? std::optional(0.4) : std::nullopt);
    options.steps = 4;
    CHECK(train_heavy(options, at_first ? std::nullopt : std::optional(0.4)).weights ==
          expected.weights);
  }

  const Warnings quiet;
  const TemporaryFolder folder;
  const int64_t before = live_bytes();
  HeavyToy model;
  const auto rows = dataset_of(HeavyToy::rows(6));
  nn::TrainerOptions options = toy_options(1, 4);
  const double loss = nn::Trainer(model, options).evaluate(rows, model).loss;
  options.offload = {folder.path()};
  CHECK_ERROR(nn::Trainer(model, options), "needs a size to keep to");
  const MemoryLimit limit(default_device(), before + model.weight_bytes() / 2);
  CHECK(nn::Trainer(model, options).evaluate(rows, model).loss == loss);
}

TEST_CASE("offload: an update that stops halfway leaves no model to use") {
  const Warnings quiet;
  const TemporaryFolder folder;
  const Offloading offloading(default_device(), {folder.path()});
  const MemoryLimit limit(default_device(), live_bytes() + 1'000'000);
  const Tensor first = ones({100}).set_requires_grad(), second = ones({10'000}).set_requires_grad();
  nn::AdamW optimizer({first, second});
  backward(sum(first) + sum(second));
  optimizer.allocate_state();
  offload({first, second, first.grad(), second.grad()});
  const MemoryLimit less(default_device(), live_bytes() + 2);
  CHECK_THROWS_AS(optimizer.step(), OutOfMemory);
  CHECK_ERROR(first.to_vector(), "an update stopped halfway");
}

TEST_CASE("every model: offloading gives the same bits, and a dry run its peak and transfers") {
  const Warnings quiet;
  const TemporaryFolder folder;
  for (const SuiteModel& entry : suite_models()) {
    CAPTURE(entry.name);
    const auto run = [&](Device device, std::optional<int64_t> limit) {
      const auto model = entry.make(device);
      nn::ModelInput input = entry.input(*model);
      input.output_logits = false;
      nn::StudyOptions options{.steps = 0, .optimizer_moments = 2};
      if (limit) {
        options.policy = Policy::budget(*limit);
        options.offload = {.folder = folder.path(), .flops_per_byte = 1};
      }
      return nn::study(
          *model, [&] { return (*model)(input).loss; }, options);
    };
    const nn::StudyResult plain = run(default_device(), {});
    const int64_t limit = plain.peak_bytes * 2 / 3;
    const nn::StudyResult real = run(default_device(), limit), dry = run(meta(), limit);
    CHECK(real.gradient_digest == plain.gradient_digest);
    CHECK(real.peak_bytes <= limit);
    CHECK(real.offload.written_bytes > 0);
    CHECK(dry.peak_bytes == real.peak_bytes);
    CHECK(dry.offload.written_bytes == real.offload.written_bytes);
  }
}

}  // namespace
}  // namespace encore::test
