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
  nn::Embedding table(3, 2, {.padding_id = 1, .init = nn::init::constant(5)});
  table.to(device);
  CHECK_VALUES(table.weight, 5, 5, 0, 0, 5, 5);
}

}  // namespace
}  // namespace encore::test
