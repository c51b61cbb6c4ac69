// Other ways in which a config or a weights file may describe the model of a reference case. Each
// must give the logits that transformers recorded, or be refused for its true cause.

#include <encore/nn/internal/json.h>
#include <encore/nn/models/internal/reference_case.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

using internal::Json;

/// A copy of a reference case, to be changed.
struct Case {
  explicit Case(const std::string& name) {
    std::filesystem::copy(data_path("reference/cases") / name, folder.path());
    config = internal::read_json_object(folder / "config.json");
    weights = load_safetensors(folder / "model.safetensors", cpu());
    expected = load_safetensors(folder / "expected.safetensors", cpu()).at("logits").to(DType::f32);
  }

  const std::filesystem::path& written() const {
    folder.write("config.json", config.dump());
    save_safetensors(folder / "model.safetensors", weights);
    return folder.path();
  }

  /// How far the logits are from `wanted` in the first row, which has no padding.
  double error_from(const Tensor& wanted) const {
    const Tensor logits = internal::run_case(written()).at("logits").to(cpu());
    return relative_error(select(logits, 0, 0), select(wanted, 0, 0));
  }

  void rename_key(const char* from, const char* to) {
    config[to] = config.at(from);
    config.erase(from);
  }

  void rename_weights(const std::string& from, const std::string& to) {
    TensorMap renamed;
    for (const auto& [name, value] : weights)
      renamed[name.starts_with(from) ? to + name.substr(from.size()) : name] = value;
    weights = renamed;
  }

  TemporaryFolder folder;
  Json config;
  TensorMap weights;
  Tensor expected;
};

TEST_CASE("ST2: DeBERTa's weights say which of its two heads for masks they are") {
  Case model("deberta_masked_lm");
  const Warnings warnings;
  model.config["legacy"] = false;
  CHECK(model.error_from(model.expected) < 1e-4);

  model.rename_weights("cls.predictions.transform.", "lm_predictions.lm_head.");
  model.rename_weights("cls.predictions.", "lm_predictions.lm_head.");
  model.weights["mask_predictions.classifier.bias"] = zeros({1});
  model.config.erase("legacy");
  CHECK(model.error_from(model.expected) < 1e-4);
  CHECK_FALSE(nn::load_model(model.written())->config().flag("legacy", true));  // for a save
  CHECK_ERROR(nn::load_model(model.written(), {.overrides = {"legacy=true"}}), "no trained head");
  nn::load_model(model.written(), {.head = nn::Head::none});
  CHECK(Warnings::all().empty());
}

TEST_CASE("a stored decoder is used where it differs from the embeddings that it is tied to") {
  for (const auto& [name, encoder, head] : {std::tuple("bert_masked_lm", "bert", "cls.predictions"),
                                            {"roberta_masked_lm", "roberta", "lm_head"},
                                            {"deberta_masked_lm", "deberta", "cls.predictions"}}) {
    Case model(name);
    const Warnings warnings;
    const Tensor words = model.weights.at(message(encoder, ".embeddings.word_embeddings.weight"));
    const Tensor bias = model.weights.at(message(head, ".bias"));
    const int64_t count = nn::load_model(model.written())->parameter_count();
    model.weights[message(head, ".decoder.weight")] = words;
    model.weights[message(head, ".decoder.bias")] = bias + 1;
    CHECK(model.error_from(model.expected + 1) < 1e-4);
    CHECK(nn::load_model(model.written())->parameter_count() == count);

    model.weights[message(head, ".decoder.weight")] = words * 2;
    model.weights.erase(message(head, ".decoder.bias"));
    CHECK(model.error_from(model.expected * 2 - bias) < 1e-4);
    model.config["tie_word_embeddings"] = false;
    CHECK(model.error_from(model.expected * 2 - bias) < 1e-4);
    CHECK(Warnings::all().empty());
  }
}

TEST_CASE("load_weights warns of tied tensors that the file holds with different values") {
  Case model("bert_masked_lm");
  const auto loaded = nn::load_model(model.written());
  const Warnings warnings;
  for (const int shift : {0, 1}) {
    model.weights["cls.predictions.decoder.bias"] = model.weights["cls.predictions.bias"] + shift;
    nn::load_weights(*loaded, model.written());
    REQUIRE(std::ssize(Warnings::all()) == shift);
  }
  CHECK(Warnings::all()[0].find("cls.predictions.decoder.bias") != std::string::npos);
}

TEST_CASE("DistilBERT's and T5's sizes may have the names that BERT gives them") {
  Case distilbert("distilbert_masked_lm");
  distilbert.rename_key("dim", "hidden_size");
  distilbert.rename_key("n_heads", "num_attention_heads");
  distilbert.rename_key("n_layers", "num_hidden_layers");
  distilbert.config["n_heads"] = 1;
  CHECK(distilbert.error_from(distilbert.expected) < 1e-4);
  CHECK_ERROR(nn::load_model(distilbert.written(), {.overrides = {"n_heads=1"}}),
              "so set num_attention_heads");

  Case t5("t5_loss");
  t5.rename_key("d_model", "hidden_size");
  t5.rename_key("num_heads", "num_attention_heads");
  t5.rename_key("num_layers", "num_hidden_layers");
  t5.rename_key("d_kv", "head_dim");
  CHECK(t5.error_from(t5.expected) < 1e-4);
}

TEST_CASE("T5's scale_decoder_outputs comes before tie_word_embeddings, and is saved as it acts") {
  Case model("t5_loss");
  model.weights["lm_head.weight"] = model.weights.at("shared.weight");
  model.config["scale_decoder_outputs"] = true;
  nn::save_model(*nn::load_model(model.written(), {.overrides = {"tie_word_embeddings=false"}}),
                 model.folder / "saved");
  CHECK_FALSE(
      nn::Config::read(model.folder / "saved/config.json").flag("scale_decoder_outputs", true));
  model.config["tie_word_embeddings"] = false;
  CHECK(model.error_from(model.expected) < 1e-4);
}

TEST_CASE("architectures may name the same head of another family") {
  Case model("xlm_roberta_multi_label");
  model.config["architectures"] = {"RobertaForSequenceClassification"};
  CHECK(model.error_from(model.expected) < 1e-4);
  model.config["architectures"] = {"MyOwnForSequenceClassification"};
  CHECK_ERROR(nn::load_model(model.written()), "does not implement that head");
}

TEST_CASE("settings that would make another model in transformers are errors that name them") {
  for (const auto& [name, key, value] :
       {std::tuple("bert_masked_lm", "is_causal", "true"),
        {"bert_masked_lm", "pruned_heads", R"({"0": [1]})"},
        {"bert_masked_lm", "per_layer_config", R"({"0": {"hidden_act": "relu"}})"},
        {"bert_masked_lm", "configuration_files", R"(["config.4.0.0.json"])"},
        {"bert_masked_lm", "transformers_weights", R"("other.safetensors")"},
        {"conformer_ctc_eval", "is_causal", "true"},
        {"t5_loss", "is_causal", "false"},
        {"t5_loss", "is_causal", "true"}}) {
    Case model(name);
    model.config[key] = Json::parse(value);
    const std::string part = message("config.json: ", key, " is ");
    CHECK_ERROR(nn::load_model(model.written()), part);
  }
  Case encoder("t5_loss");
  encoder.config["is_decoder"] = true;
  CHECK(encoder.error_from(encoder.expected) < 1e-4);
  CHECK_ERROR(nn::load_model(encoder.written(), {.head = nn::Head::none}), "is_decoder is true");

  Case model("bert_masked_lm");
  model.config.update(Json::parse(
      R"({"is_causal": false, "pruned_heads": {}, "transformers_weights": "model.safetensors"})"));
  CHECK(model.error_from(model.expected) < 1e-4);
}

TEST_CASE("a config that names its own Python code gets a warning") {
  Case model("bert_masked_lm");
  model.config["auto_map"]["AutoModel"] = "modeling.OwnBert";
  const Warnings warnings;
  CHECK(model.error_from(model.expected) < 1e-4);
  REQUIRE(Warnings::all().size() == 1);
  CHECK(Warnings::all()[0].find("auto_map") != std::string::npos);
}

TEST_CASE("an adapter beside full weights gets a warning") {
  const Case model("bert_masked_lm");
  model.folder.write("adapter_config.json", "{}");
  const Warnings warnings;
  CHECK(model.error_from(model.expected) < 1e-4);
  REQUIRE(Warnings::all().size() == 1);
  CHECK(Warnings::all()[0].find("not applied") != std::string::npos);
}

TEST_CASE("T5's copies of its embeddings must be equal") {
  Case model("t5_loss");
  model.weights["decoder.embed_tokens.weight"] = model.weights.at("shared.weight");
  CHECK(model.error_from(model.expected) < 1e-4);
  model.weights["decoder.embed_tokens.weight"] = model.weights.at("shared.weight") * 2;
  CHECK_ERROR(nn::load_model(model.written()), "untied input embeddings");
}

TEST_CASE("a choice among one class, whose loss is always zero, is an error") {
  const auto model = nn::load_model(data_path("reference/cases/distilbert_regression"),
                                    {.overrides = {"problem_type=single_label_classification"}});
  CHECK_ERROR((*model)({.values = randint(1, 9, {2, 3}), .labels = zeros({2}, DType::i64)}),
              "needs at least two labels");
}

}  // namespace
}  // namespace encore::test
