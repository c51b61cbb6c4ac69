#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

struct Part : nn::Module {
  using Module::Module;
  nn::Linear linear{this, "linear", 2, 2};
};

struct Whole : nn::Module {
  nn::Parameter gain{this, "gain", tensor({1, 2})};
  nn::Buffer steps{this, "steps", arange(2)};
  Part first{this, "first"};
  nn::List<nn::Linear> layers{this, "layers", 11, 2, 2, nn::LinearOptions{.bias = false}};
  nn::Dropout dropout{this, "dropout", 0.5};
  nn::Parameter tied{this, "tied", first.linear.weight};
};

std::vector<std::string> frozen_names(const nn::Module& module) {
  std::vector<std::string> names;
  for (const nn::NamedTensor& parameter : module.named_parameters()) {
    if (!parameter.tensor.requires_grad()) names.push_back(parameter.name);
  }
  return names;
}

TEST_CASE("a module names its parameters, and counts a tied one once") {
  Whole whole;
  CHECK(whole.named_parameters().size() == 14);
  CHECK(whole.named_parameters().back().name == "layers.10.weight");
  CHECK(whole.state().size() == 16);
  CHECK(whole.parameter_count() == 2 + 6 + 11 * 4);
  CHECK(whole.first.linear.path() == "first.linear");
  CHECK(whole.tied.is(whole.first.linear.weight));
  CHECK_ERROR(nn::Linear(&whole, "first", 1, 1), "two members named 'first'");
  CHECK_ERROR(whole.first.add_module("loop", whole), "contain itself");
  CHECK_ERROR(whole.layers[11], "no layer 11");
  CHECK(nn::Linear(&whole, "passing", 1, 1).path() == "passing");
  CHECK(whole.named_parameters().size() == 14);
}

TEST_CASE("a layer that refuses its input says which it is") {
  Whole whole;
  CHECK_ERROR(whole.layers[3](ones({5})), "must agree (in layers.3)");
  CHECK_ERROR(nn::Conv1d(&whole, "conv", 4, 4, 3)(ones({1, 4, 9})), "(in conv)");
  CHECK_ERROR(nn::LayerNorm(&whole, "norm", 4)(ones({3})), "(in norm)");
  CHECK_ERROR(nn::BatchNorm(&whole, "norm", 4)(ones({2, 3})), "(in norm)");
  CHECK_ERROR(nn::Embedding(&whole, "table", 4, 2)(tensor<int64_t>({4})), "(in table)");
  CHECK_ERROR(nn::MultiheadAttention(&whole, "look", 4, 2)(ones({1, 3, 4}), {.key_lengths = {9}}),
              "(in look)");
  CHECK(error_of([] { nn::Linear(2, 2)(ones({5})); }).ends_with("must agree"));

  const Tensor x = ones({2});
  const MemoryLimit limit(default_device(), live_bytes());
  CHECK_THROWS_AS(whole.layers[3](x), OutOfMemory);
}

TEST_CASE("layers check their options when they are made") {
  CHECK_ERROR(nn::Embedding(3, 2, {.padding_id = -1}), "padding id -1");
  CHECK_ERROR(nn::List<Part>(nullptr, "", -1), "cannot have -1 layers");
  nn::Module owner;
  CHECK_ERROR(nn::Parameter(&owner, "gain", {2}, nn::Init()), "needs an initialiser");
  CHECK_VALUES(nn::Conv1d(1, 2, 3, {.bias_init = nn::init::constant(7)}).bias, 7, 7);
}

TEST_CASE("freezing goes by whole dotted parts") {
  Whole whole;
  whole.freeze("layers.1");
  CHECK(frozen_names(whole) == std::vector<std::string>{"layers.1.weight"});
  CHECK_ERROR(whole.freeze("layer"), "cannot freeze 'layer'");
  whole.freeze();
  CHECK(frozen_names(whole).size() == 14);
  whole.unfreeze();
  CHECK(frozen_names(whole).empty());
}

TEST_CASE("eval mode reaches every module") {
  Whole whole;
  const Tensor x = ones({64});
  CHECK_FALSE(same_bits(whole.dropout(x), x));
  whole.eval();
  CHECK(same_bits(whole.dropout(x), x));
  CHECK_FALSE(whole.layers[3].is_training());
}

TEST_CASE("moving a module keeps its handles, values, gradients and ties") {
  const Device device = default_device();
  const DefaultDevice start(cpu());
  Whole whole;
  const Tensor handle = whole.gain;
  backward(sum(whole.gain * 3));
  whole.to(device);
  whole.to(DType::bf16);
  CHECK(handle.device() == device);
  CHECK(handle.grad().dtype() == DType::bf16);
  CHECK(whole.steps.dtype() == DType::i64);
  CHECK_VALUES(concat({handle, handle.grad()}), 1, 2, 3, 3);
  CHECK(whole.tied.is(whole.first.linear.weight));

  const MemoryLimit limit(meta(), memory_stats(meta()).live_bytes + 20);
  CHECK_THROWS_AS(whole.to(meta()), OutOfMemory);
  for (const Tensor& parameter : whole.parameters()) CHECK(parameter.device() == device);
}

TEST_CASE("gradients cross devices, and a module leaving meta is initialised") {
  const Tensor x = tensor({1, 2}, cpu()).set_requires_grad();
  backward(sum(square(x.to(default_device()))));
  CHECK(x.grad().device() == cpu());
  CHECK_VALUES(x.grad(), 2, 4);

  const Device device = default_device();
  const DefaultDevice nowhere(meta());
  nn::Embedding table(3, 2, {.padding_id = 1, .weight_init = nn::init::constant(5)});
  table.to(device);
  CHECK_VALUES(table.weight, 5, 5, 0, 0, 5, 5);
}

}  // namespace
}  // namespace encore::test
