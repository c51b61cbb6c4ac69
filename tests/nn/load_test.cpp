#include <encore/nn/internal/files.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

/// A copy of a reference case's model, to be changed.
struct Folder {
  const std::filesystem::path source = data_path("reference/cases/wav2vec2_large_ctc_time_mask");
  TemporaryFolder folder;
  TensorMap weights = load_safetensors(source / "model.safetensors", cpu());

  std::unique_ptr<nn::Model> load(const nn::LoadOptions& options = {}) const {
    folder.write("config.json", internal::read_file(source / "config.json"));
    save_safetensors(folder / "model.safetensors", weights);
    return nn::load_model(folder.path(), options);
  }

  void rename(const std::string& part, const std::string& replacement) {
    TensorMap renamed;
    for (const auto& [name, value] : weights) {
      const size_t at = name.find(part);
      renamed[at == std::string::npos ? name
                                      : std::string(name).replace(at, part.size(), replacement)] =
          value;
    }
    weights = renamed;
  }
};

nn::ModelOutput run(const nn::Model& model) {
  return model({.values = sin(reshape(arange(300), {1, 300}))});
}

TEST_CASE_FIXTURE(Folder, "WF1: both spellings of weight norm give identical logits") {
  const std::string gain = "wav2vec2.encoder.pos_conv_embed.conv.parametrizations.weight.original0";
  CHECK(weights.at(gain).shape() == Shape{1, 1, 7});
  const Tensor logits = run(*load()).logits;
  rename("parametrizations.weight.original0", "weight_g");
  rename("parametrizations.weight.original1", "weight_v");
  CHECK_FALSE(weights.contains(gain));
  nn::LoadReport report;
  const auto model = load({.report = &report});
  CHECK(same_bits(run(*model).logits, logits));
  model->freeze("lm_head");
  nn::freeze_by_stored_names(*model, {"conv.weight_g", "none"}, report);
  for (const nn::NamedTensor& parameter : model->named_parameters()) {
    CHECK(parameter.tensor.requires_grad() == (parameter.name != gain));
  }
}

TEST_CASE_FIXTURE(Folder, "WF5: a missing encoder weight is an error that names it") {
  weights.erase("wav2vec2.encoder.layers.1.attention.k_proj.bias");
  CHECK_ERROR(load({.allow_new_head = true}), "wav2vec2.encoder.layers.1.attention.k_proj.bias");
}

TEST_CASE_FIXTURE(Folder, "WF5: a missing masked_spec_embed is initialised from the seed") {
  weights.erase("wav2vec2.masked_spec_embed");
  const auto embedding = [&](uint64_t seed) {
    manual_seed(seed);
    for (const nn::NamedTensor& parameter : load()->named_parameters()) {
      if (parameter.name == "wav2vec2.masked_spec_embed") return parameter.tensor;
    }
    return Tensor();
  };
  const Tensor first = embedding(1);
  CHECK(all((first >= 0) & (first < 1)).item<bool>());
  CHECK(same_bits(first, embedding(1)));
  CHECK_FALSE(same_bits(first, embedding(2)));
}

TEST_CASE_FIXTURE(Folder, "WF5: a new head is refused for inference, and reported for training") {
  weights.erase("lm_head.weight");
  weights.erase("lm_head.bias");
  CHECK_ERROR(load(), "no trained head");
  const Warnings warnings;
  CHECK(all(isfinite(run(*load({.allow_new_head = true})).logits)).item<bool>());
  REQUIRE(Warnings::all().size() == 1);
  CHECK(Warnings::all()[0].find("lm_head.weight, so the head is new") != std::string::npos);
}

TEST_CASE_FIXTURE(
    Folder, "the caller picks the head, the prefix is optional, and unused tensors warn once") {
  const nn::ModelOutput expected = run(*load());
  const Warnings warnings;
  const auto bare = load({.head = nn::Head::none});
  CHECK(same_bits(run(*bare).last_hidden_state, expected.last_hidden_state));
  CHECK_FALSE(bare->is_training());
  REQUIRE(Warnings::all().size() == 1);
  CHECK(Warnings::all()[0].find("lm_head.bias, lm_head.weight") != std::string::npos);
  rename("wav2vec2.", "");
  CHECK(same_bits(run(*load()).logits, expected.logits));
  const auto classifier = load(
      {.head = nn::Head::classification, .overrides = {"num_labels=3"}, .allow_new_head = true});
  CHECK(run(*classifier).logits.shape() == Shape{1, 3});
}

TEST_CASE_FIXTURE(Folder, "a saved model loads to the same bits") {
  const auto model = load();
  nn::save_weights(*model, folder / "model.safetensors");
  CHECK(same_bits(run(*nn::load_model(folder.path())).logits, run(*model).logits));
}

TEST_CASE_FIXTURE(Folder, "a setting that is wrong or not implemented is an error that names it") {
  for (const std::string setting :
       {"add_adapter=true", "adapter_attn_dim=16", "hidden_act=prelu", "feat_extract_norm=batch",
        "model_type=hubert", "architectures=[\"Wav2Vec2ForXVector\"]", "num_attention_heads=5",
        "conv_dim=[10]", "layerdrop=2", "ctc_loss_reduction=max", "quantization_config={}",
        "layerdorp=0"}) {
    CHECK_ERROR(load({.overrides = {setting}}), setting.substr(0, setting.find('=')));
  }
  CHECK_ERROR(load({.overrides = {"intermediate_size=38"}}), "do not belong together");
  CHECK_ERROR(nn::load_model(folder / "absent"), "is not a folder");
}

}  // namespace
}  // namespace encore::test
