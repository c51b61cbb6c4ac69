#include <encore/nn/lora.h>
#include <encore/nn/models/adapter.h>
#include <encore/tests/nn/suite_models.h>

namespace encore::test {
namespace {

namespace fs = std::filesystem;

struct Own : nn::Module {
  nn::Linear up{this, "body.up", 6, 10}, down{this, "body.down", 10, 6}, head{this, "head", 6, 2};
  nn::LayerNorm norm{this, "norm", 6};

  Tensor operator()(const Tensor& x) const { return head(norm(x + down(gelu(up(x))))); }
};

/// New updates are zero, which would hide most mistakes.
void shake_updates(const nn::Module& model) {
  const NoGrad no_grad;
  for (const auto& [name, layer] : nn::linear_layers(model)) {
    if (layer->lora) layer->lora->up.weight.copy_from(0.1 * randn(layer->lora->up.weight.shape()));
  }
}

std::vector<std::string> trainable_names(const nn::Module& model) {
  std::vector<std::string> names;
  for (const nn::NamedTensor& entry : model.named_parameters()) {
    if (entry.tensor.requires_grad()) names.push_back(entry.name);
  }
  return names;
}

TEST_CASE("LoRA on a module of one's own starts as no change, and trains only what it should") {
  Own model;
  const Tensor x = randn({3, 6}), before = model(x).detach();
  nn::add_lora(model, {.rank = 2, .alpha = 3, .targets = {"up"}, .trained_whole = {"head"}});
  CHECK(same_bits(model(x), before));
  CHECK(trainable_names(model) == std::vector<std::string>{"body.up.lora_A.weight",
                                                           "body.up.lora_B.weight", "head.weight",
                                                           "head.bias"});
  shake_updates(model);
  const nn::LowRankUpdate& lora = *model.up.lora;
  const Tensor weight = model.up.weight + 1.5 * matmul(lora.up.weight, lora.down.weight);
  CHECK(relative_error(model.up(x), linear(x, weight, model.up.bias)) < 1e-5);
  backward(sum(square(model(x))));
  for (const Tensor& parameter : model.parameters())
    CHECK(parameter.grad().defined() == parameter.requires_grad());

  const Tensor adapted = model(x).detach();
  HookHandle hook =
      nn::add_output_hook(model.up.lora->up, [](const Tensor&, const Tensor& y) { return y * 0; });
  CHECK(relative_error(model(x), before) < 1e-5);
  hook.remove();
  nn::merge_lora(model);
  CHECK(model.parameters().size() == Own().parameters().size());
  CHECK(relative_error(model(x), adapted) < 1e-5);
}

TEST_CASE("an adapted layer's gradients are those of its formula") {
  nn::Linear layer(5, 4);
  layer.add_lora({.rank = 2, .alpha = 3});
  shake_updates(layer);
  const Tensor x = randn({2, 3, 5}).set_requires_grad();
  const auto gradients = [&](const Tensor& y) {
    backward(sum(sin(y)));
    Tensors all{flatten(x.grad())};
    for (const Tensor& parameter : layer.parameters()) all.push_back(flatten(parameter.grad()));
    layer.zero_grad();
    x.set_grad({});
    return concat(all);
  };
  const Tensor update = 1.5 * matmul(layer.lora->up.weight, layer.lora->down.weight);
  const Tensor expected = gradients(linear(x, layer.weight + update, layer.bias));
  CHECK(relative_error(gradients(layer(x)), expected) < 1e-5);
  const Autocast precision(DType::bf16);
  CHECK(layer(x).dtype() == DType::bf16);
  CHECK(relative_error(gradients(layer(x)), expected) < 0.05);
}

TEST_CASE("under LoRA, a frozen weight costs no product for its gradient") {
  const DefaultDevice dry(meta());
  nn::Linear layer(64, 48);
  nn::add_lora(layer, {.rank = 2});
  const Tensor x = randn({10, 64});
  const nn::StudyResult result = nn::study(layer, [&] { return sum(layer(x)); }, {.steps = 0});
  // Forward has three products. Backward has two for lora_B, and one for lora_A's weight.
  CHECK(result.flops == 2 * 10 * (64 * 48 + 2 * 64 * 2 + 3 * 2 * 48));
}

TEST_CASE("LoRA's mistakes are named, and change nothing") {
  Own model;
  CHECK_ERROR(nn::add_lora(model, {.targets = {"up", "query"}}), "'query' names no linear layer");
  CHECK_ERROR(nn::add_lora(model, {.rank = 0}), "rank must be at least 1");
  CHECK_ERROR(nn::add_lora(model, {.dropout = 1}), "dropout");
  CHECK_ERROR(nn::add_lora(model, {.trained_whole = {"hed"}}), "no module 'hed'");
  const TemporaryFolder folder;
  CHECK_ERROR(nn::save_adapter(model, folder.path()), "has no LoRA");
  CHECK(trainable_names(model).size() == model.parameters().size());
  nn::add_lora(model);
  CHECK_ERROR(nn::add_lora(model), "has LoRA already");
  model.up.weight.set_requires_grad();
  CHECK_ERROR(nn::save_adapter(model, folder.path()), "body.up has LoRA, and its own weight");
}

TEST_CASE("an adapter of a module of one's own is saved and loaded with all that it trained") {
  const auto made = [] {
    manual_seed(1);
    return std::make_unique<Own>();
  };
  const auto first = made(), second = made();
  nn::add_lora(*first, {.rank = 3, .rank_stabilized = true, .targets = {"body"}});
  first->down.add_lora({.rank = 1, .alpha = 7, .rank_stabilized = true});
  shake_updates(*first);
  first->norm.unfreeze();
  {
    const NoGrad no_grad;
    first->norm.bias.fill(0.5);
  }
  const TemporaryFolder folder;
  nn::save_adapter(*first, folder.path());
  CHECK(nn::is_adapter(folder.path()));
  nn::load_adapter(*second, folder.path());
  const Tensor x = randn({3, 6});
  CHECK(same_bits((*second)(x), (*first)(x)));

  struct Narrow : nn::Module {
    nn::Linear up{this, "body.up", 6, 9}, down{this, "body.down", 10, 6};
    nn::LayerNorm norm{this, "norm", 6};
  } other;
  CHECK_ERROR(nn::load_adapter(other, folder.path()), "trained on another model");
  CHECK_FALSE(nn::has_lora(other));
}

TEST_CASE("PEFT's adapters are saved again under PEFT's names, with its task") {
  for (const char* name : {"bert", "deberta", "deberta_v3", "t5", "wav2vec2"}) {
    CAPTURE(name);
    const fs::path theirs = data_path("reference/adapters") / name;
    const auto model = nn::load_model(theirs);
    const TemporaryFolder ours;
    nn::save_adapter(*model, ours.path());
    const TensorMap expected = load_safetensors(theirs / "adapter_model.safetensors");
    const TensorMap saved = load_safetensors(ours / "adapter_model.safetensors");
    REQUIRE(saved.size() == expected.size());
    for (const auto& entry : expected) CHECK(same_bits(saved.at(entry.first), entry.second));
    const nn::Config one = nn::Config::read(ours / "adapter_config.json");
    const nn::Config other = nn::Config::read(theirs / "adapter_config.json");
    for (const char* key : {"task_type", "auto_mapping.base_model_class"})
      CHECK(one.text(key, "") == other.text(key, ""));
    CHECK(one.texts("target_modules") == other.texts("target_modules"));
  }
}

TEST_CASE("an adapter's settings that encore lacks are refused by name") {
  const fs::path source = data_path("reference/adapters/bert");
  const nn::Config config = nn::Config::read(source / "adapter_config.json")
                                .with("base_model_name_or_path=" +
                                      data_path("reference/cases/bert_classification").string());
  const auto load_with = [&](const std::string& assignment) {
    const TemporaryFolder folder;
    fs::copy(source / "adapter_model.safetensors", folder.path());
    folder.write("adapter_config.json", config.with(assignment).to_json());
    return nn::load_model(folder.path());
  };
  CHECK(nn::has_lora(*load_with("a_later_setting=false")));
  for (const std::string assignment :
       {"use_dora=true", "peft_type=IA3", "init_lora_weights=pissa", "layer_replication=[[0, 2]]",
        "lora_bias=true", "a_later_setting=3", "task_type=CAUSAL_LM", "r=4",
        "alpha_pattern={\"(\": 1}"}) {
    CHECK_ERROR(load_with(assignment), assignment.substr(0, assignment.find('=')) + " is ");
  }
  CHECK_ERROR(load_with("base_model_name_or_path=owner/model"), "use io::load_model");
  CHECK_ERROR(load_with("base_model_name_or_path=" +
                        data_path("reference/cases/deberta_classification").string()),
              "the config and the weights do not belong together");
}

TEST_CASE("every model: LoRA reaches every linear layer, under each policy, saved and merged") {
  for (const SuiteModel& entry : suite_models()) {
    CAPTURE(entry.name);
    const TemporaryFolder folder;
    nn::save_model(*entry.make(), folder / "base");
    const auto made = [&](Device device) {
      auto model = entry.make(device);
      nn::add_lora(*model, {.rank = 2, .dropout = 0.1, .trained_whole = nn::head_modules(*model)});
      if (device != meta()) shake_updates(*model);
      return model;
    };
    const auto run = [&](Device device, Policy policy) {
      const auto model = made(device);
      const nn::ModelInput input = entry.input(*model);
      return nn::study(*model, [&] { return (*model)(input).loss; },
                       {.policy = policy, .steps = 0});
    };
    const nn::StudyResult plain = run(default_device(), Policy::none);
    for (const Policy policy : {Policy::cheap, Policy::layers})
      CHECK(run(default_device(), policy).gradient_digest == plain.gradient_digest);

    const auto model = made(default_device());
    nn::ModelInput input = entry.input(*model);
    (*model)(input);  // moves BatchNorm's statistics, which the adapter must then hold
    model->eval();
    input.output_logits = false;
    const Tensor loss = (*model)(input).loss;
    backward(loss);
    for (const auto& named : nn::linear_layers(*model)) {
      if (named.second->lora)
        CHECK_MESSAGE(named.second->lora->up.weight.grad().defined(), named.first);
    }
    nn::save_adapter(*model, folder / "adapter",
                     {(folder / "base").string(), nn::head_modules(*model)});
    nn::save_model(*model, folder / "merged");
    const Warnings warnings;
    CHECK(same_bits((*nn::load_model(folder / "adapter"))(input).loss, loss));
    CHECK(relative_error((*nn::load_model(folder / "merged"))(input).loss, loss) < 1e-4);
    CHECK(relative_error((*nn::load_model(folder / "base"))(input).loss, loss) > 1e-4);
    CHECK(Warnings::all().empty());
  }
}

}  // namespace
}  // namespace encore::test
