// The models do no work on padding, and nothing outside them can tell.

#include <encore/nn/internal/packing.h>
#include <encore/tests/nn/suite_models.h>

namespace encore::test {
namespace {

using internal::Packing;

TEST_CASE("packing keeps the valid positions in order, and unpacking pads with zeros") {
  const Packing packing({1, 3, 2}, 3, default_device());
  const Tensor x = reshape(arange(9).to(DType::f32) + 1, {3, 3, 1}).detach().set_requires_grad();
  const Tensor packed = packing.pack(x);
  CHECK(packed.shape() == Shape{1, 6, 1});
  CHECK_VALUES(packed, 1, 4, 5, 6, 7, 8);
  const Tensor padded = packing.unpack(packed);
  CHECK_VALUES(padded, 1, 0, 0, 4, 5, 6, 7, 8, 0);
  backward(sum(padded * padded));
  CHECK_VALUES(x.grad(), 2, 0, 0, 8, 10, 12, 14, 16, 0);
  CHECK_VALUES(packing.pack(reshape(arange(9), {3, 3})), 0, 3, 4, 5, 6, 7);

  CHECK(Packing({8, 6}, 8, default_device()).is_active());
  CHECK_FALSE(Packing({8, 7}, 8, default_device()).is_active());
}

/// Rows of a half, the whole, a third and three quarters of the entry's length.
nn::ModelInput ragged_input(const SuiteModel& entry, const nn::Model& model) {
  nn::ModelInput input = model.random_input(4, entry.length, 2);
  input.lengths = {entry.length / 2, entry.length, entry.length / 3, entry.length * 3 / 4};
  if (!input.targets.empty()) input.targets[2].resize(1);
  return input;
}

TEST_CASE("every model: a ragged batch has the logits and gradients of its rows alone") {
  for (const SuiteModel& entry : suite_models()) {
    CAPTURE(entry.name);
    const auto model = entry.make();
    model->eval();
    nn::ModelInput batch = ragged_input(entry, *model);
    batch.labels = {};
    const Tensor together = (*model)(batch).logits;
    Tensor total = zeros({}), expected = zeros({});
    for (int64_t row = 0; row < 4; ++row) {
      nn::ModelInput alone{
          .values = slice(slice(batch.values, 0, row, row + 1), 1, 0, batch.lengths[row])};
      if (!batch.targets.empty()) alone.targets = {batch.targets[row]};
      const Tensor own = (*model)(alone).logits;
      const Tensor part = slice(slice(together, 0, row, row + 1), 1, 0, own.size(1));
      CHECK(relative_error(part, own) < 1e-4);
      total = total + sum(sin(part));
      expected = expected + sum(sin(own));
    }
    const auto gradients_of = [&](const Tensor& loss) {
      model->zero_grad();
      backward(loss);
      return all_gradients(*model);
    };
    CHECK(relative_error(gradients_of(total), gradients_of(expected)) < 1e-4);
  }
}

TEST_CASE("every model: a hook sees a ragged batch in its padded shape") {
  for (const SuiteModel& entry : suite_models()) {
    CAPTURE(entry.name);
    const auto model = entry.make(meta());
    model->eval();
    const nn::ModelInput ragged = ragged_input(entry, *model);
    nn::ModelInput full = ragged;
    full.lengths.assign(4, entry.length);
    std::vector<Shape> shapes;
    std::vector<HookHandle> hooks;
    for (const auto& [name, layer] : nn::linear_layers(*model)) {
      if (name.find("subsampling") != std::string::npos) continue;  // it sees groups of rows
      hooks.push_back(nn::add_output_hook(*layer, [&](const Tensor& x, const Tensor& y) {
        shapes.insert(shapes.end(), {x.shape(), y.shape()});
      }));
    }
    (*model)(full);
    const std::vector<Shape> expected = std::exchange(shapes, {});
    (*model)(ragged);
    CHECK(shapes == expected);
  }
}

TEST_CASE("a batch that is 45% padding takes at most 0.6 of the FLOPs, and no more memory") {
  for (const std::string& name : nn::builtin_names()) {
    CAPTURE(name);
    const auto model = nn::make_model(*nn::builtin_config(name), {.device = meta()});
    int64_t length = 250;
    while (model->frames(length) < 250) length += length / 8;
    nn::ModelInput input = model->random_input(10, length, 20);
    const auto measure = [&] { return nn::study(*model, [&] { return (*model)(input).loss; }); };
    const nn::StudyResult full = measure();
    input.lengths.clear();
    for (int64_t row = 0; row < 10; ++row) {
      input.lengths.push_back(length * (row + 1) / 10);
      if (!input.targets.empty()) input.targets[row].resize(2 * (row + 1));
    }
    const nn::StudyResult ragged = measure();
    CHECK(static_cast<double>(ragged.flops) <= 0.6 * static_cast<double>(full.flops));
    CHECK(ragged.peak_bytes <= full.peak_bytes);
  }
}

}  // namespace
}  // namespace encore::test
