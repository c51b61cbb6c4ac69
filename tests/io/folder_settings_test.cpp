// Settings in the files beside a model's config, read as transformers 5.17 and
// sentence-transformers read them.

#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/io/audio/speech_processor.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tasks/embedder.h>
#include <encore/nn/io/tasks/predictor.h>
#include <encore/nn/weights/safetensors.h>
#include <encore/tests/support/support.h>

namespace encore::io {
namespace {

namespace fs = std::filesystem;
using internal::Json;

/// A copy of a tiny tokenizer, and perhaps of a model for it.
struct Folder : test::TemporaryFolder {
  explicit Folder(const std::string& tokenizer, const std::string& model = "") {
    const fs::path text = test::data_path("reference/text");
    fs::copy(text / "tokenizers" / tokenizer, path());
    if (!model.empty())
      fs::copy(text / "models" / model, path(),
               fs::copy_options::overwrite_existing | fs::copy_options::recursive);
  }

  /// Merges `changes` into a JSON file, which need not exist. Null removes a key.
  const fs::path& patch(const std::string& name, const char* changes) const {
    Json json = fs::exists(path() / name) ? internal::read_json_object(path() / name) : Json();
    json.merge_patch(Json::parse(changes));
    write(name, json.dump());
    return path();
  }

  void list_modules() const {
    write("modules.json", R"([{"path": "", "type": "sentence_transformers.models.Transformer"},
        {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}])");
    write("1_Pooling/config.json", "{}");
  }
};

bool warned_once_of(const std::string& part) {
  const std::vector<std::string>& all = test::Warnings::all();
  return all.size() == 1 && all[0].find(part) != std::string::npos;
}

TEST_CASE("ST2: a DeBERTa as published, with neither legacy nor architectures, fills masks") {
  const Json cases = internal::parse_json(
      internal::read_model_file(test::data_path("reference/text/models/expected.json")), "");
  const Json wanted = *std::find_if(cases.begin(), cases.end(),
                                    [](const Json& one) { return one["model"] == "filler"; });
  const Folder folder(wanted["tokenizer"], "filler");
  TensorMap weights;
  for (const auto& [name, value] : load_safetensors(folder / "model.safetensors", cpu())) {
    const std::string renamed = detail::replace_all(name, "predictions.transform.", "predictions.");
    weights[detail::replace_all(renamed, "cls.predictions.", "lm_predictions.lm_head.")] = value;
  }
  save_safetensors(folder / "model.safetensors", weights);
  const Predictor predict(
      folder.patch("config.json", R"({"legacy": null, "architectures": null})"));
  const Candidate best =
      predict(wanted["rows"][0]["text"].get<std::string>()).candidates.at(0).at(0);
  const Json& expected = wanted["expected"][0]["candidates"][0];
  CHECK(best.id == expected.at("token").get<int64_t>());
  CHECK(best.score == doctest::Approx(expected.at("score").get<double>()).epsilon(1e-4));
}

TEST_CASE("a head that only the config fails to name is not said to be missing") {
  const Folder folder("v3", "classifier");
  CHECK_ERROR(Predictor(folder.patch("config.json", R"({"architectures": null})")),
              "set architectures");
}

TEST_CASE("a pair has token types only if the tokenizer's model_input_names has them") {
  for (const auto& [changes, has_types] :
       {std::pair("{}", true),
        {R"({"model_input_names": ["input_ids", "attention_mask"]})", false},
        {R"({"tokenizer_class": "DistilBertTokenizer"})", false},
        {R"({"tokenizer_class": "TokenizersBackend"})", false},
        {R"({"tokenizer_class": "TokenizersBackend", "model_input_names": ["token_type_ids"]})",
         true}}) {
    const Tokenizer tokenizer(Folder("bert-saved").patch("tokenizer_config.json", changes));
    const std::vector rows{tokenizer.encode_pair("a", "a")};
    CHECK(tokenizer.batch(rows).token_types.defined() == has_types);
  }
}

TEST_CASE("the side to truncate is tokenizer.json's, unless tokenizer_config.json names one") {
  const Folder folder("bert-saved");
  const auto ids = [&](const char* text) {
    return Tokenizer(folder.path()).encode(text, {.max_length = 3, .warn = false}).ids;
  };
  folder.patch("tokenizer.json", R"({"truncation": {"direction": "Left", "max_length": 9}})");
  CHECK(ids("a fox") == ids("fox"));
  folder.patch("tokenizer_config.json", R"({"truncation_side": "right"})");
  CHECK(ids("a fox") == ids("a"));
}

TEST_CASE("special_tokens_map.json may list its further tokens as extra_special_tokens") {
  const Folder folder("bert");
  const Tokenizer tokenizer(
      folder.patch("special_tokens_map.json", R"({"extra_special_tokens": ["[OWN]"]})"));
  CHECK(tokenizer.encode("[OWN]").ids.size() == 3);
}

TEST_CASE("byte pairs' spaces are cleaned up only if the config insists") {
  const Folder folder("roberta");
  const auto decoded = [&](const char* changes) {
    const Tokenizer tokenizer(folder.patch("tokenizer_config.json", changes));
    return tokenizer.decode(tokenizer.encode("a .").ids, {.special_tokens = false});
  };
  CHECK(decoded(R"({"clean_up_tokenization_spaces": true})") == "a .");
  CHECK(decoded(R"({"clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output":
                    true})") == "a.");
}

TEST_CASE("a feature extractor's padding is not refused, and its language model gets a warning") {
  const test::TemporaryFolder folder;
  folder.write("preprocessor_config.json", R"({"padding_side": "left", "padding_value": 1,
      "sampling_rate": 8000, "processor_class": "Wav2Vec2ProcessorWithLM"})");
  const test::Warnings warnings;
  CHECK(SpeechProcessor(folder.path()).sample_rate() == 8000);
  CHECK(warned_once_of("language model"));
}

TEST_CASE("a language model gets a warning in the layout of transformers 5 too") {
  const test::TemporaryFolder folder;
  folder.write("processor_config.json",
               R"({"processor_class": "Wav2Vec2ProcessorWithLM", "feature_extractor": {}})");
  const test::Warnings warnings;
  CHECK(SpeechProcessor(folder.path()).sample_rate() == 16000);
  CHECK(warned_once_of("language model"));
}

TEST_CASE("a tokenizer file that is chosen by transformers' version is an error") {
  const Folder folder("bert-saved");
  folder.patch("tokenizer_config.json", R"({"fast_tokenizer_files": ["tokenizer.4.0.0.json"]})");
  CHECK_ERROR(Tokenizer(folder.path()), "fast_tokenizer_files is not implemented");
}

TEST_CASE("an embedder's length comes from its older settings file, or else the positions") {
  const Folder folder("v3", "classifier");
  folder.list_modules();
  const auto length = [&] {
    std::string text;
    for (int i = 0; i < 200; ++i) text += "a ";
    return Embedder(folder.path(), {}, {.warn = false}).prepare(text).ids.size();
  };
  const test::Warnings quiet;
  folder.patch("tokenizer_config.json", R"({"model_max_length": 100})");
  CHECK(length() == 48);
  folder.patch("sentence_roberta_config.json", R"({"max_seq_length": 7})");
  CHECK(length() == 7);
  folder.patch("sentence_bert_config.json", R"({"max_seq_length": 9})");
  CHECK(length() == 9);
}

TEST_CASE("arguments that sentence-transformers would pass to transformers get a warning") {
  const Folder folder("v1", "filler");
  folder.list_modules();
  const test::Warnings warnings;
  const Embedder embedder(folder.patch("sentence_bert_config.json", R"({
      "model_args": {"trust_remote_code": true}, "tokenizer_args": {"do_lower_case": false}})"));
  CHECK(warned_once_of("tokenizer_args"));
}

}  // namespace
}  // namespace encore::io
