// From waveform to gradients and text, against what NeMo and transformers computed. The files come
// from tests/reference/make_nemo.py and tests/io/make_sentencepiece.py.

#include <algorithm>

#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/io/load.h>
#include <encore/nn/io/tasks/transcriber.h>
#include <encore/nn/io/text/internal/sentencepiece.h>
#include <encore/tests/support/tensors.h>

namespace encore::io {
namespace {

namespace fs = std::filesystem;
using test::relative_error;

const std::vector<std::string> archives{"striding.nemo", "dw_striding.nemo"};
const std::vector<std::string> models{"striding.nemo", "dw_striding.nemo", "parakeet"};
const std::vector<std::string> clips{"a", "b"};

fs::path reference(const std::string& name) { return test::data_path("reference/nemo") / name; }

TensorMap expected_for(const std::string& model, const std::string& clip) {
  return load_safetensors(
      reference(message(fs::path(model).stem().string(), ".", clip, ".safetensors")), cpu());
}

Tensor features_of(const std::string& model, const std::string& clip) {
  const SpeechProcessor processor(reference(model));
  return processor.features(processor.read(reference(clip + ".wav")));
}

double largest(const Tensor& x) { return max(abs(x)).item<double>(); }

/// By the measure of tests/reference/compare.py.
void check_gradients(const nn::Model& model, const nn::LoadReport& report,
                     const TensorMap& expected) {
  double largest_gradient = 0;
  size_t count = 0;
  for (const auto& [key, value] : expected) {
    if (!key.starts_with("grad.")) continue;
    largest_gradient = std::max(largest_gradient, largest(value));
    ++count;
  }
  CHECK(model.named_parameters().size() == count);
  for (const nn::NamedTensor& parameter : model.named_parameters()) {
    CAPTURE(parameter.name);
    const Tensor& wanted = expected.at("grad." + report.stored_names.at(parameter.name));
    REQUIRE(parameter.tensor.grad().shape() == wanted.shape());
    const double scale =
        largest(wanted) < 1e-6 * largest_gradient ? largest_gradient : largest(wanted);
    CHECK(largest(parameter.tensor.grad().to(cpu()) - wanted) / scale <= 1e-4);
  }
}

TEST_CASE("log-mel features agree with NeMo and transformers") {
  for (const std::string& model : models) {
    for (const std::string& clip : clips) {
      INFO(model, " ", clip);
      const Tensor actual = features_of(model, clip);
      const Tensor wanted = expected_for(model, clip).at("features");
      REQUIRE(actual.shape() == wanted.shape());
      CHECK(relative_error(actual, wanted) <= 1e-4);
    }
  }
}

TEST_CASE("a .nemo model agrees with NeMo from waveform to gradients, under each policy") {
  for (const std::string& archive : archives) {
    for (const std::string& clip : clips) {
      const TensorMap expected = expected_for(archive, clip);
      const Tensor features = features_of(archive, clip);
      for (const Policy policy : test::all_policies) {
        INFO(archive, " ", clip, " policy ", to_string(policy));
        const test::Warnings warnings;
        nn::LoadReport report;
        const auto model = io::load_model(reference(archive), {.report = &report});
        CHECK(test::Warnings::all().empty());
        model->train(clip == "b");

        const Checkpointing checkpointing(policy);
        const nn::ModelOutput output =
            (*model)({.values = pad_rows({features}).values,
                      .targets = {expected.at("labels").to_vector<int64_t>()}});
        backward(output.loss);
        CHECK(relative_error(output.logits, expected.at("logits")) <= 1e-4);
        CHECK(relative_error(output.loss, expected.at("loss")) <= 1e-4);
        check_gradients(*model, report, expected);
      }
    }
  }
}

TEST_CASE("a Conformer's vocabulary gives the text of NeMo or transformers") {
  const internal::Json expected = internal::read_json_object(reference("texts.json"));
  for (const std::string& model : models) {
    CAPTURE(model);
    const CtcVocabulary vocabulary(reference(model));
    const internal::Json& pairs = expected.at(model).at("decoded");
    CHECK(vocabulary.size() == pairs[0][0][0].get<int64_t>() + 1);  // the first row is the blank
    for (const internal::Json& pair : pairs) {
      CHECK(vocabulary.decode(pair[0].get<std::vector<int64_t>>()) == pair[1].get<std::string>());
    }
  }
}

TEST_CASE("SentencePiece models of each kind decode as SentencePiece does") {
  const fs::path folder = test::data_path("reference/nemo/sentencepiece");
  const internal::Json expected = internal::read_json_object(folder / "texts.json");
  REQUIRE(!expected.empty());
  for (const auto& item : expected.items()) {
    CAPTURE(item.key());
    const detail::SentencePiece model(internal::read_file(folder / (item.key() + ".model")), "");
    for (const internal::Json& pair : item.value()) {
      CHECK(model.decode(pair[0].get<std::vector<int64_t>>()) == pair[1].get<std::string>());
    }
  }
}

TEST_CASE("a Conformer transcribes as its reference does, alone and in a batch") {
  const internal::Json expected = internal::read_json_object(reference("texts.json"));
  for (const std::string& model : models) {
    CAPTURE(model);
    const Transcriber transcriber(reference(model));
    std::vector<std::vector<float>> batch;
    std::vector<std::string> texts;
    for (const std::string& clip : clips) {
      batch.push_back(transcriber.read(reference(clip + ".wav")));
      texts.push_back(expected.at(model).at("texts").at(clip).get<std::string>());
      CHECK(transcriber({batch.back()}).at(0) == texts.back());
    }
    CHECK(transcriber(batch) == texts);

    const int64_t fewest =
        transcriber.processor().samples_for(transcriber.model().shortest_input());
    CHECK(transcriber({std::vector<float>(fewest)}).size() == 1);
    CHECK_THROWS_AS(transcriber({std::vector<float>(fewest - 1)}), Error);
  }
}

TEST_CASE("log-mel features of silence and of one frame are zero, and bad options are errors") {
  const LogMel log_mel;
  CHECK(largest(log_mel(std::vector<float>(1600))) < 1e-6);
  CHECK(largest(log_mel(std::vector<float>(160, 0.5F))) == 0);
  CHECK_ERROR(log_mel(std::vector<float>(159)), "at least 160 samples");
  CHECK_ERROR(LogMel({.window_size = 600}), "window's size must be from 2 to 512");
  CHECK_ERROR(LogMel({.hop = 0}), "hop");
  CHECK_ERROR(LogMel({.lowest_hz = 9000}), "rising frequencies");
  CHECK_ERROR(LogMel({.filters = {1, 2}}), "values for the mel filters");
}

TEST_CASE("a Parakeet folder's bad tokenizer or processor is an error that names the file") {
  const test::TemporaryFolder folder;
  folder.write("config.json", R"({"model_type": "parakeet_ctc"})");
  CHECK(SpeechProcessor(folder.path()).features(std::vector<float>(320)).shape() == Shape{2, 80});
  folder.write("preprocessor_config.json", R"({"n_fft": 256})");
  CHECK_ERROR(SpeechProcessor(folder.path()), "preprocessor_config.json: the window's size");
  CHECK_ERROR(CtcVocabulary(folder.path()), "tokenizer.json is missing");
  folder.write("tokenizer.json", R"({"decoder": {"type": "ByteLevel"}})");
  CHECK_ERROR(CtcVocabulary(folder.path()), "tokenizer.json: decoder.type");
  folder.write("tokenizer.json", R"({"decoder": {"type": "Metaspace"}})");
  CHECK_ERROR(CtcVocabulary(folder.path()), "tokenizer.json has no model.vocab");
  folder.write("tokenizer.json",
               R"({"decoder": {"type": "Metaspace"}, "model": {"vocab": [["a", 0]]}})");
  CHECK_ERROR(CtcVocabulary(folder.path()), "tokenizer_config.json has no pad_token");
}

}  // namespace
}  // namespace encore::io
