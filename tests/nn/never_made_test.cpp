// What training does not make: an embedding's rows of zeros, all the logits, second copies.

#include <encore/tests/nn/heavy_toy.h>
#include <encore/tests/nn/suite_models.h>

namespace encore::test {
namespace {

constexpr int64_t table_rows = 300, width = 17;

Tensor new_table() {
  manual_seed(2);
  return randn({table_rows, width}).set_requires_grad();
}

/// Two lookups with repeats and padding, and with `is_tied` an output layer.
Tensor lookups(const Tensor& table, int64_t shift, bool is_tied) {
  const Tensor a = embedding(tensor<int64_t>({299, 0, 5 + shift, 5, 299, 7}), table, 7);
  const Tensor b = embedding(tensor<int64_t>({5, 7, 100 + shift}), table);
  const Tensor loss = sum(sin(a)) + sum(square(b));
  return is_tied ? loss + mean(square(linear(b, table))) : loss;
}

TEST_CASE("an embedding's gradient holds only its rows until it is asked for") {
  const Tensor table = new_table();
  const int64_t before = live_bytes();
  backward(sum(embedding(tensor<int64_t>({4, 299, 4}), table)));
  CHECK(live_bytes() - before <= 4 * width * 4);
  std::vector<float> expected(table_rows * width);
  std::fill_n(&expected[4 * width], width, 2);
  std::fill_n(&expected[299 * width], width, 1);
  CHECK(table.grad().to_vector() == expected);
  CHECK(table.grad().is(table.grad()));
}

TEST_CASE("norms, clipping and AdamW give a dense gradient's bits for one that is held by rows") {
  for (const bool is_tied : {false, true}) {
    for (const int64_t passes : {1, 3, 20}) {  // the last outgrows its rows
      const auto run = [&](bool is_dense) {
        const Tensor table = new_table();
        nn::AdamW optimizer({table}, {.lr = 0.1});
        Values norms;
        for (int64_t step = 0; step < 2; ++step) {
          optimizer.zero_grad();
          if (is_dense) table.set_grad(zeros(table.shape()));
          for (int64_t pass = 0; pass < passes; ++pass)
            backward(lookups(table, 9 * step + pass, is_tied));
          norms.push_back(nn::clip_grad_norm({table}, 1));
          optimizer.step();
        }
        return std::tuple(norms, to_bytes(table), table.grad().to_vector());
      };
      CHECK(run(false) == run(true));
    }
  }
}

TEST_CASE("linear_cross_entropy follows its two ops, in a part of their memory") {
  constexpr int64_t rows = 150, classes = 200;
  manual_seed(3);
  const Tensors leaves{randn({3, rows / 3, 8}).set_requires_grad(),
                       randn({classes, 8}).set_requires_grad(),
                       randn({classes}).set_requires_grad()};
  const Tensor drawn = randint(0, classes, {3, rows / 3});
  const Tensor labels = where(drawn < 20, ignore_label, drawn);
  const auto run = [&](bool in_blocks, std::optional<DType> dtype) {
    const Autocast precision(dtype);
    reset_peak_memory(default_device());
    const int64_t before = live_bytes();
    const Tensor loss = in_blocks ? linear_cross_entropy(leaves[0], leaves[1], leaves[2], labels)
                                  : cross_entropy(linear(leaves[0], leaves[1], leaves[2]), labels);
    Tensors results = grad(loss * 3, leaves);
    results.push_back(loss.detach());
    return std::pair(results, memory_stats(default_device()).peak_bytes - before);
  };
  const Tensors expected = run(false, {}).first;
  const auto [actual, peak] = run(true, {});
  CHECK(peak < rows * classes * 4 / 3);
  for (size_t i = 0; i < expected.size(); ++i) {
    CHECK(relative_error(actual[i], expected[i]) < 1e-5);
    CHECK(relative_error(run(true, DType::f16).first[i], expected[i]) < 1e-2);
  }
  CHECK_ERROR(linear_cross_entropy(leaves[0], leaves[1], {}, labels + classes), "out of range");
  CHECK_ERROR(linear_cross_entropy(leaves[0], leaves[1], {}, flatten(labels)), "do not fit labels");
  CHECK(linear_cross_entropy(leaves[0], leaves[1], {}, labels * 0 + ignore_label).item() == 0);
}

TEST_CASE("every model: declining the logits keeps the loss, the gradients and the FLOPs") {
  for (const SuiteModel& entry : suite_models()) {
    CAPTURE(entry.name);
    const auto model = entry.make();
    const bool has_vocabulary =
        model->head() == nn::Head::generation || model->head() == nn::Head::masked_lm;
    if (!has_vocabulary) continue;
    nn::ModelInput input = model->random_input(4, entry.length, 12);
    const auto run = [&](bool wants_logits) {
      input.output_logits = wants_logits;
      manual_seed(1);
      const TapeStats before = tape_stats();
      const nn::ModelOutput output = (*model)(input);
      CHECK(output.logits.defined() == wants_logits);
      Tensors all{flatten(output.loss.detach())};
      for (const Tensor& gradient : grad(output.loss, model->parameters())) {
        if (gradient.defined()) all.push_back(flatten(gradient));
      }
      const TapeStats step = tape_stats() - before;
      return std::pair(concat(all),
                       Ids{step.forward_flops, step.backward_flops, step.recomputed_flops});
    };
    const auto with = run(true), without = run(false);
    CHECK(relative_error(without.first, with.first) < 1e-5);
    CHECK(without.second == with.second);
  }
}

TEST_CASE("loading into a model and saving it make no second copy of a tensor") {
  const TemporaryFolder folder;
  const HeavyToy source(1);
  HeavyToy target(2);
  const MemoryLimit none_to_spare(default_device(), live_bytes());
  nn::save_weights(source, folder / "model.safetensors");
  nn::load_weights(target, folder / "model.safetensors");
  CHECK(state_bits(target) == state_bits(source));
}

TEST_CASE("a limit below the weights, the state and the gradients does not blame the rows") {
  const int64_t before = live_bytes();
  const auto model = suite_models().back().make();
  const int64_t weights = live_bytes() - before;
  const MemoryLimit limit(default_device(), weights * 7 / 2);
  CHECK_ERROR(nn::Trainer(*model), message("training needs ", 4 * weights, " before any row"));

  const MemoryLimit more(default_device(), live_bytes() + 680'000);  // a little over three times
  HeavyToy own;
  CHECK_ERROR(nn::Trainer(own).fit(dataset_of(HeavyToy::rows(8)), own), "before any row");
}

}  // namespace
}  // namespace encore::test
