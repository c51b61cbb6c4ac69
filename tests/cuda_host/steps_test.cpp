// What a training step asks of the runtime.

#include <map>
#include <numeric>

#include <encore/core/internal/portable.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/cuda/staging.h>
#include <encore/tests/cuda_host/pretending.h>
#include <encore/tests/nn/suite_models.h>

namespace encore::test {
namespace {

using cuda_host::Calls, cuda_host::calls, cuda_host::calls_since;
using internal::gpu::Staging;

/// Of the second step, with a new batch made in each.
Calls calls_of_a_step(const SuiteModel& entry, nn::TrainerOptions options, bool is_packed = true) {
  const auto model = entry.make();
  Calls before, last;
  options.steps = 2;
  options.batch = 2;
  options.clip = 1e-3;
  options.on_step = [&](const nn::StepReport& report) {
    CHECK(report.updated);
    last = calls_since(std::exchange(before, calls()));
  };
  nn::Trainer(*model, options).fit(nn::in_memory(std::vector{0, 1}), [&](const std::vector<int>&) {
    nn::ModelInput input = entry.input(*model);
    if (!is_packed) input.lengths[1] = entry.length * 11 / 12;  // too little padding to take out
    return nn::Loss((*model)(input));
  });
  return last;
}

void check_steady(const Calls& step) {
  CHECK(step.waits == 1);
  CHECK(step.pageable_uploads == 0);
#ifndef ENCORE_ASAN  // which turns the cache off
  CHECK(step.allocations == 0);
  CHECK(step.frees == 0);
#endif
}

TEST_CASE("cuda steps: every model's steady step waits once, and allocates nothing") {
  const DefaultDevice there(cuda());
  // A tenth above the counts, so that an op which comes apart into many kernels shows.
  const std::map<std::string, int64_t> most_launches{{"Wav2Vec2ForCTC", 350},
                                                     {"Wav2Vec2ForSequenceClassification", 370},
                                                     {"SEWDForCTC", 460},
                                                     {"ParakeetForCTC", 730},
                                                     {"BertForSequenceClassification", 110},
                                                     {"RobertaForMaskedLM", 115},
                                                     {"DistilBertForTokenClassification", 105},
                                                     {"DebertaForMaskedLM", 325},
                                                     {"DebertaV2ForQuestionAnswering", 395},
                                                     {"DebertaV2ForSequenceClassification", 345},
                                                     {"T5ForConditionalGeneration", 350}};
  for (const SuiteModel& entry : suite_models()) {
    CAPTURE(entry.name);
    const Calls padded = calls_of_a_step(entry, {.autocast = DType::bf16}, false);
    const Calls packed = calls_of_a_step(entry, {.autocast = DType::bf16});
    check_steady(padded);
    check_steady(packed);
    CHECK(padded.launches <= most_launches.at(entry.name));
    // Each of three layers gathers its queries, keys, values and result, forward and backward.
    CHECK(packed.launches <= most_launches.at(entry.name) + int64_t{3} * 8);
  }
}

TEST_CASE("cuda steps: so does one in pieces, with replays and a loss scale") {
  const DefaultDevice there(cuda());
  nn::TrainerOptions options;
  options.micro_batch = 1;
  options.policy = Policy::layers;
  options.autocast = DType::f16;
  options.loss_scaling.initial_scale = 4;
  check_steady(calls_of_a_step(suite_models().back(), options));
}

TEST_CASE("cuda steps: after ten steps on random lengths, a hundred more make no cuDNN plan") {
  const DefaultDevice there(cuda());
  const Pretending idle({.skips_work = true});
  int with_plans = 0;
  for (SuiteModel entry : suite_models()) {
    CAPTURE(entry.name);
    // A dtype of its own, so that earlier tests have left no plans.
    const Autocast half(DType::f16);
    const auto model = entry.make();
    Generator random(7);
    const int64_t scale =
        model->random_input(1, entry.length, 2).values.dtype() == DType::f32 ? 40 : 1;
    const auto plans_of = [&](int steps) {
      const Calls before = calls();
      for (int step = 0; step < steps; ++step) {
        Lengths lengths(1 + random.below(4));
        for (int64_t& length : lengths)
          length = entry.length / 2 + random.below(scale * entry.length / 2);
        nn::ModelInput input =
            model->random_input(std::ssize(lengths), std::ranges::max(lengths), 2);
        input.lengths = lengths;
        backward((*model)(input).loss);
      }
      return calls_since(before).cudnn_plans;
    };
    with_plans += plans_of(10) > 0 ? 1 : 0;
    CHECK(plans_of(100) == 0);
  }
  CHECK(with_plans >= 3);
}

TEST_CASE("cuda steps: the norm, the scaling and AdamW take a launch each") {
  const DefaultDevice there(cuda());
  Tensors parameters;
  for (int64_t size = 1; size <= 300; ++size)
    parameters.emplace_back(zeros({size}).set_requires_grad()).set_grad(ones({size}));
  nn::AdamW optimizer(parameters);
  optimizer.allocate_state();
  const auto launches_of = [](const auto& work) {
    const Calls before = calls();
    work();
    return calls_since(before).launches;
  };
  CHECK(launches_of([&] { CHECK(nn::grad_norm(parameters) == std::sqrt(300.0 * 301 / 2)); }) == 1);
  CHECK(launches_of([&] { nn::scale_grads(parameters, 0.5); }) == 1);
  CHECK(launches_of([&] { optimizer.step(); }) == 1);
}

TEST_CASE("cuda steps: indices that the host knows are checked without a wait") {
  const DefaultDevice there(cuda());
  const Tensor ids = tensor<int32_t>({0, 9, 1, 9, 2, 9}, {3, 2}), table = zeros({3, 4});
  const Tensor first_column = internal::strided(ids, {3}, {2}),
               second = internal::strided(ids, {3}, {2}, 1);
  const Calls before = calls();
  CHECK_NOTHROW(index_select(table, 0, first_column));
  CHECK_ERROR(index_select(table, 0, second), "index 9 is out of range");
  CHECK_ERROR(index_select(table, 0, first_column + arange(3)), "index 4 is out of range");
  CHECK_NOTHROW(index_select(table, 0, where(second < 9, second, 0)));
  CHECK(calls_since(before).waits == 0);
  // Only the device knows these values.
  second.copy_from(zeros({3}));
  CHECK_NOTHROW(index_select(table, 0, second));
  CHECK_ERROR(index_select(table, 0, (ones({1}) * 5).to(DType::i64)), "index 5 is out of range");
  CHECK(calls_since(before).waits == 2);
}

TEST_CASE("cuda steps: a batch's lengths are sent once for all layers") {
  const DefaultDevice there(cuda());
  const Tensor x = ones({3, 7, 4});
  const Calls before = calls();
  for (int layer = 0; layer < 3; ++layer) attention(x, x, x, {.key_lengths = {7, 1, 6}});
  CHECK(calls_since(before).pinned_uploads == 1);
}

TEST_CASE("cuda steps: uploads wait only when they are a ring ahead, and all arrive") {
  std::vector<int32_t> values(Staging::ring_bytes / 4 / sizeof(int32_t) + 3);
  Tensors sent;
  cuda().synchronize();
  const Calls before = calls();
  for (int32_t round = 0; round < 5; ++round) {
    std::iota(values.begin(), values.end(), round);
    sent.push_back(tensor(values, cuda()));
    if (round == 1) CHECK(calls_since(before).waits == 0);
  }
  CHECK(calls_since(before).waits > 0);
  CHECK(calls_since(before).pageable_uploads == 0);
  for (int32_t round = 0; round < 5; ++round) {
    std::iota(values.begin(), values.end(), round);
    CHECK((sent[round].to_vector<int32_t>() == values));
  }
}

TEST_CASE("cuda steps: TF32 is used only where it is allowed, and only for f32") {
  const DefaultDevice there(cuda());
  const auto tf32_products = [](DType dtype) {
    const Tensor x = ones({1, 4, 4}).to(dtype);
    const Calls before = calls();
    matmul(x, x);
    conv1d(x, reshape(x, {2, 4, 2}), {}, {.dilation = 2});
    return calls_since(before).tf32_products;
  };
  CHECK(tf32_products(DType::f32) == 0);
  cuda().allow_tf32(true);
  CHECK(tf32_products(DType::f32) == 2);
  CHECK(tf32_products(DType::bf16) == 0);
  cuda().allow_tf32(false);
  CHECK(tf32_products(DType::f32) == 0);
}

TEST_CASE("cuda steps: profiler ranges name modules and replays, and outlast an error") {
  const DefaultDevice there(cuda());
  struct Block : nn::Module {
    nn::Linear up{this, "up", 4, 4}, down{this, "down", 4, 4};
  } block;
  const Tensor x = ones({2, 4});
  {
    const ProfilerRanges ranges;
    CHECK_THROWS_AS(block.up(ones({2, 5})), Error);
    backward(sum(checkpoint([&] { return block.down(gelu(block.up(x))); })));
    CHECK(cuda_host::take_ranges().open == 0);
    backward(sum(checkpoint([&] { return block.down(gelu(block.up(x))); })));
    CHECK_THROWS_AS(block.up(ones({2, 5})), Error);
  }
  const cuda_host::Ranges seen = cuda_host::take_ranges();
  CHECK(seen.open == 0);
  const auto has = [&](std::string_view name) {
    return std::ranges::any_of(seen.begun,
                               [&](const std::string& range) { return range.ends_with(name); });
  };
  CHECK(has("forward up: linear"));
  CHECK(has("replay up: linear"));
  CHECK(has("backward down: linear"));
}

}  // namespace
}  // namespace encore::test
