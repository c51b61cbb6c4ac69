#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/io/audio/speech_processor.h>
#include <encore/nn/io/text/ctc_vocabulary.h>
#include <encore/nn/io/text/word_errors.h>
#include <encore/tests/support/support.h>

namespace encore::io {
namespace {

using Ids = std::vector<int64_t>;

TEST_CASE("vocabularies and processors agree with transformers") {
  const auto cases =
      internal::parse_json(internal::read_file(test::data_path("io/fixtures.json")), "fixtures");
  REQUIRE(!cases.empty());
  for (const auto& fixture : cases) {
    INFO(fixture["name"].get<std::string>());
    const test::TemporaryFolder folder;
    for (const auto& file : fixture["files"].items()) folder.write(file.key(), file.value().dump());

    const CtcVocabulary vocabulary(folder.path());
    CHECK(vocabulary.size() == fixture["size"].get<int64_t>());
    for (const auto& pair : fixture["decoded"]) {
      CHECK(vocabulary.decode(pair[0].get<Ids>()) == pair[1].get<std::string>());
    }

    const SpeechProcessor processor(folder.path());
    CHECK(processor.sample_rate() == fixture["sample_rate"].get<int64_t>());
    for (const auto& pair : fixture["normalized"]) {
      auto samples = pair[0].get<std::vector<float>>();
      processor.normalize(samples);
      for (size_t i = 0; i < samples.size(); ++i) {
        CHECK(samples[i] == doctest::Approx(pair[1][i].get<double>()).epsilon(1e-6));
      }
    }
  }
}

TEST_CASE("MD7 double letters survive decoding and scoring") {
  const test::TemporaryFolder folder;
  folder.write("vocab.json", R"({"<pad>": 0, "A": 1, "L": 2})");
  const CtcVocabulary vocabulary(folder.path());
  CHECK(vocabulary.decode(Ids{1, 2, 0, 2}) == "ALL");
  CHECK(vocabulary.decode(Ids{1, 2, 2}) == "AL");
  CHECK(vocabulary.decode({}).empty());
  CHECK(count_word_errors("ALL", "AL").errors == 1);
  CHECK(count_word_errors("ALL", "ALL").errors == 0);
}

TEST_CASE("a bad vocabulary is an error that names the file") {
  const test::TemporaryFolder folder;
  CHECK_ERROR(CtcVocabulary(folder / "absent"), "absent is not a model folder");
  CHECK_ERROR(CtcVocabulary(folder.path()), "vocab.json is missing");
  folder.write("vocab.json", R"({"a": -1})");
  CHECK_ERROR(CtcVocabulary(folder.path()), "vocab.json: the id of \"a\"");
  folder.write("vocab.json", R"({"eng": {"a": 0}})");
  CHECK_ERROR(CtcVocabulary(folder.path()), "no vocabulary for target_lang");
  folder.write("vocab.json", R"({"a": 0})");
  folder.write("tokenizer_config.json", R"({"pad_token": 3})");
  CHECK_ERROR(CtcVocabulary(folder.path()), "a token must be a string");
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "Wav2Vec2PhonemeCTCTokenizer"})");
  CHECK_ERROR(CtcVocabulary(folder.path()), "Wav2Vec2PhonemeCTCTokenizer is not implemented");
}

TEST_CASE("a processor without files takes the defaults, and silence stays finite") {
  const test::TemporaryFolder folder;
  const SpeechProcessor processor(folder.path());
  CHECK(processor.sample_rate() == 16'000);
  std::vector<float> constant{0.5F, 0.5F};
  processor.normalize(constant);
  CHECK(constant == std::vector<float>{0, 0});
}

TEST_CASE("processor settings that are wrong or not implemented are errors") {
  const test::TemporaryFolder folder;
  const auto load = [&](std::string_view json) {
    return SpeechProcessor(folder.write("preprocessor_config.json", json).parent_path());
  };
  CHECK_ERROR(load(R"({"feature_size": 80})"), "feature_size 80 is not implemented");
  CHECK_ERROR(load(R"({"feature_extractor_type": "WhisperFeatureExtractor"})"), "not implemented");
  CHECK_ERROR(load(R"({"sampling_rate": 0})"), "preprocessor_config.json: sampling_rate");
  CHECK_ERROR(load(R"({"do_normalize": "no"})"), "do_normalize must be a JSON boolean");
  std::filesystem::create_symlink("../blobs/gone", folder / "processor_config.json");
  CHECK_ERROR(load("{}"), "processor_config.json");
}

TEST_CASE("word errors are the edit distance over words") {
  CHECK(count_word_errors("k i t t e n", "s i t t i n g").errors == 3);
  CHECK(count_word_errors("s u n d a y", "s a t u r d a y").errors == 3);
  CHECK(count_word_errors("a b c", "").errors == 3);
  CHECK(count_word_errors("", "a b").rate() == 2);
  CHECK(WordErrors{}.rate() == 0);
  WordErrors total = count_word_errors("a b c", "b c");
  total += count_word_errors("d", "d");
  CHECK(total.words == 4);
  CHECK(total.rate() == 0.25);
}

TEST_CASE("word errors ignore case and spacing, but not accents or punctuation") {
  CHECK(count_word_errors(" Élan\tstraße\u00a0οδός Жук\n", "éLAN  STRASSE ΟΔΌΣ жук").errors == 0);
  CHECK(count_word_errors("cafe\u0301", "CAF\u00c9").errors == 0);
  CHECK(count_word_errors("café yes.", "cafe yes").errors == 2);
}

}  // namespace
}  // namespace encore::io
