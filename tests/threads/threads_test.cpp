// What threads may do at once. Each must get the bits that it gets alone, and under
// ThreadSanitizer, in `./dev release-check threads`, nothing may race.

#include <future>
#include <latch>

#include <encore/tests/nn/suite_models.h>
#include <encore/tests/nn/toy_training.h>

namespace encore::test {
namespace {

/// Runs `work(0)` to `work(count - 1)` together, then in turn, and compares their results.
template <class Work>
void check_together(size_t count, const Work& work) {
  const auto seeded = [&work, device = default_device()](size_t index) {
    const DefaultDevice on(device);
    Generator generator(index);
    const UseGenerator use(generator);
    return work(index);
  };
  std::latch start(static_cast<std::ptrdiff_t>(count));
  std::vector<std::future<decltype(work(0))>> running;
  for (size_t index = 0; index < count; ++index) {
    running.push_back(std::async(std::launch::async, [&, index] {
      start.arrive_and_wait();
      return seeded(index);
    }));
  }
  for (const auto& result : running) result.wait();
  for (size_t index = 0; index < count; ++index) {
    CAPTURE(index);
    const auto together = running[index].get();
    CHECK(!together.empty());
    CHECK((together == seeded(index)));
  }
}

std::optional<DType> precision_of(size_t index) {
  return index % 3 == 1 ? std::optional(DType::bf16) : std::nullopt;
}

TEST_CASE("threads: each trains a model of another family, under its own policy and precision") {
  const std::vector<SuiteModel> entries = suite_models();
  check_together(entries.size(), [&](size_t index) {
    const auto model = entries[index].make();
    nn::AdamW optimizer(model->parameters(), {.lr = 0.01});
    const Checkpointing scope(all_policies[index % all_policies.size()]);
    for (int step = 0; step < 2; ++step) {
      const Autocast precision(precision_of(index));
      backward((*model)(entries[index].input(*model)).loss);
      optimizer.step();
      optimizer.zero_grad();
    }
    return state_bits(*model);
  });
}

TEST_CASE("threads: each has a Trainer, and all read one dataset") {
  const Rows rows = toy_rows(24);
  check_together(3, [&](size_t index) {
    Tagger model({.dropout = 0.2, .batch_norm = true, .seed = index});
    nn::TrainerOptions options = toy_options(4, 6);
    options.autocast = precision_of(index);
    nn::Trainer(model, options).fit(dataset_of(rows), model);
    return state_bits(model);
  });
}

TEST_CASE("threads: each trains under a budget that makes it drop values") {
  // A budget counts the whole device's bytes, so it leaves room for all that the others must hold.
  constexpr int64_t rows = 64, width = 64, layers = 60, layer_bytes = rows * width * 4;
  const Policy budget = Policy::budget(live_bytes() + layers * layer_bytes * 3 / 4);
  check_together(2, [&](size_t /*index*/) {
    const nn::Linear layer(width, width);
    const Checkpointing scope(budget);
    Tensor x = randn({rows, width});
    for (int64_t i = 0; i < layers; ++i) x = tanh(layer(x));
    backward(sum(x));
    return to_bytes(layer.weight.grad());
  });
}

TEST_CASE(
    "threads: they compete for the library's own threads, with layers large enough to split") {
  const int usual = thread_count();
  set_thread_count(3);
  const int64_t rows = default_device() == cpu() ? 512 : 8;  // the host-built device is slow
  check_together(3, [&](size_t /*index*/) {
    const nn::Linear layer(256, 256);
    for (int step = 0; step < 4; ++step) backward(sum(softmax(gelu(layer(randn({rows, 256}))), 0)));
    return to_bytes(layer.weight.grad());
  });
  set_thread_count(usual);
}

TEST_CASE("threads: they share one model and one input for inference, in every family") {
  for (const SuiteModel& entry : suite_models()) {
    CAPTURE(entry.name);
    const auto model = entry.make();
    model->eval();
    const nn::ModelInput input = entry.input(*model);
    check_together(5, [&](size_t index) {
      const NoGrad no_grad;
      const Autocast precision(precision_of(index));
      return (*model)(input).loss.to_vector();
    });
  }
}

TEST_CASE("threads: they share one generator, whose model is in training mode") {
  const SuiteModel entry = suite_models().back();
  const auto model = entry.make();
  const nn::SequenceGenerator generate(nn::as_encoder_decoder(*model),
                                       {.max_new_tokens = 4, .beams = 2});
  check_together(3, [&](size_t /*index*/) {
    const nn::ModelInput input = entry.input(*model);
    const nn::Hypothesis best = generate(input.values, input.lengths)[1][0];
    Values result(best.tokens.begin(), best.tokens.end());
    result.push_back(best.score);
    return result;
  });
}

TEST_CASE("threads: a tape recorded on one is replayed and freed on another") {
  const int64_t before = live_bytes();
  check_together(3, [](size_t /*index*/) {
    const nn::Linear layer(8, 8);
    Tensor loss = checkpoint([&] { return sum(dropout(gelu(layer(randn({4, 8}))), 0.5)); });
    std::async(std::launch::async, [&] { backward(std::exchange(loss, Tensor())); }).get();
    return to_bytes(layer.weight.grad());
  });
  CHECK(live_bytes() == before);
}

}  // namespace
}  // namespace encore::test
