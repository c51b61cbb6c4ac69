#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/io/text/tokenizer.h>
#include <encore/tests/support/support.h>

namespace encore::io {
namespace {

namespace fs = std::filesystem;
using internal::Json;
using Ids = std::vector<int64_t>;

fs::path fixture(const std::string& name) {
  return test::data_path("reference/text/tokenizers") / name;
}

Json read_json(const fs::path& path) { return Json::parse(internal::read_file(path)); }

std::string numbers(const Ids& values) {
  std::string text;
  for (const int64_t value : values) text += message(text.empty() ? "" : " ", value);
  return text;
}

void check_row(const Encoding& row, const Json& expected) {
  Ids offsets, words;
  for (const TokenSource& source : row.sources) {
    offsets.insert(offsets.end(), {source.begin, source.end});
    words.push_back(source.word);
  }
  CHECK(numbers(row.ids) == expected["ids"].get<std::string>());
  CHECK(numbers(offsets) == expected["offsets"].get<std::string>());
  CHECK(numbers(words) == expected["words"].get<std::string>());
}

std::vector<std::string> split_at_spaces(const std::string& line) {
  std::vector<std::string> words(1);
  for (const char letter : line) {
    if (letter == ' ') {
      words.emplace_back();
    } else {
      words.back() += letter;
    }
  }
  return words;
}

/// A fixture with one file replaced.
Tokenizer changed(const std::string& name, const std::string& file, const std::string& content) {
  const test::TemporaryFolder folder;
  fs::copy(fixture(name), folder.path());
  folder.write(file, content);
  return Tokenizer(folder.path());
}

/// A fixture whose tokenizer.json is merged with `patch`.
Tokenizer patched(const std::string& name, const char* patch) {
  Json file = read_json(fixture(name) / "tokenizer.json");
  file.merge_patch(Json::parse(patch));
  return changed(name, "tokenizer.json", file.dump());
}

TEST_CASE("every layout gives the reference's ids, offsets, words and text") {
  const std::vector<std::string> lines = read_json(test::data_path("reference/text/lines.json"));
  int layouts = 0;
  for (const fs::path& folder : fs::directory_iterator(fixture(""))) {
    const Tokenizer tokenizer(folder);
    const Json expected = read_json(folder / "expected.json");
    INFO(folder.string());
    ++layouts;
    CHECK(tokenizer.size() == expected["size"].get<int64_t>());
    const auto& [pad, unknown, bos, eos, cls, sep, mask] = tokenizer.special_ids();
    Ids special;
    for (const auto& id : {pad, unknown, bos, eos, cls, sep, mask})
      special.push_back(id.value_or(-1));
    CHECK(numbers(special) == expected["special"].get<std::string>());
    for (size_t i = 0; i < lines.size(); ++i) {
      const Json& want = expected["rows"].at(i);
      const std::string &line = lines[i], &pair = lines[(i + lines.size() - 1) % lines.size()];
      INFO(i, ": ", Json(line).dump(-1, ' ', true));
      const bool is_pair = want.contains("types");
      const Encoding row = is_pair ? tokenizer.encode_pair(line, pair) : tokenizer.encode(line);
      check_row(row, want);
      CHECK(tokenizer.decode(row.ids, {.special_tokens = i % 2 == 1}) ==
            want["text"].get<std::string>());
      if (!is_pair) continue;
      CHECK(numbers(row.token_types) == want["types"].get<std::string>());
      const EncodeOptions limit{.max_length = want["limit"].get<int64_t>(), .warn = false};
      CHECK(numbers(tokenizer.encode_pair(line, pair, limit).ids) ==
            want["cut"].get<std::string>());
      check_row(tokenizer.encode_words(split_at_spaces(line)), want["split"]);
      CHECK(tokenizer.decode(want["noise"].get<Ids>()) == want["noise_text"].get<std::string>());
    }
  }
  CHECK(layouts >= 10);
}

TEST_CASE("a tokenizer's files are enough to make it again") {
  for (const char* name : {"v1-options", "v2-options", "t5", "t5-saved", "described-bpe"}) {
    const Tokenizer first(fixture(name));
    const test::TemporaryFolder folder;
    for (const fs::path& file : first.files()) fs::copy(file, folder.path());
    const char* text = "NewWord, in [MASK] <extra_id_1>";
    CHECK(Tokenizer(folder.path()).encode(text).ids == first.encode(text).ids);
  }
  CHECK(Tokenizer(fixture("t5-saved")).model_max_length() == 512);
  CHECK(!Tokenizer(fixture("v3-saved")).model_max_length());
}

TEST_CASE("TX2: BERT's case is that of tokenizer.json, unless the config says otherwise") {
  const auto first_token = [](const char* config) {
    const Tokenizer tokenizer = changed("bert-saved", "tokenizer_config.json", config);
    return tokenizer.token(tokenizer.encode("Paris").ids.at(1));
  };
  CHECK(first_token("{}") == "P");
  CHECK(first_token(R"({"do_lower_case": true})") == "p");
}

TEST_CASE("truncation keeps the special tokens, and warns once") {
  const Tokenizer tokenizer(fixture("v3"));
  const char* text = "The quick brown fox met the dog";
  const Ids whole = tokenizer.encode(text).ids;
  const test::Warnings warnings;
  CHECK(tokenizer.encode(text, {.max_length = whole.size()}).ids == whole);
  CHECK(test::Warnings::all().empty());
  const Encoding row = tokenizer.encode(text, {.max_length = 4});
  CHECK(row.ids == Ids{whole[0], whole[1], whole[2], whole.back()});
  CHECK(row.dropped == std::ssize(whole) - 4);
  CHECK(tokenizer.encode(text, {.special_tokens = false, .max_length = 2}).ids ==
        Ids{whole[1], whole[2]});
  REQUIRE(test::Warnings::all().size() == 1);
  CHECK(test::Warnings::all()[0].find("truncated to 4") != std::string::npos);
  CHECK_ERROR(tokenizer.encode_pair("a", "b", {.max_length = 3}), "no room");
}

TEST_CASE("windows hold every token, and batches are padded") {
  const Tokenizer tokenizer(fixture("v1"));
  const auto texts_of = [&](const std::vector<Encoding>& rows) {
    std::string texts;
    for (const Encoding& row : rows)
      texts += tokenizer.decode(row.ids, {.special_tokens = false}) + "|";
    return texts;
  };
  CHECK(texts_of(tokenizer.encode_windows("987654", 6, 1)) == "9876|654|");
  CHECK(texts_of(tokenizer.encode_windows("987654", 4, 9)) == "98|87|76|65|54|");
  CHECK(texts_of(tokenizer.encode_windows("", 4, 0)) == "|");
  CHECK(texts_of(tokenizer.encode_pair_windows("?", "987654", 8, 0)) == "?987|?654|");
  CHECK_ERROR(tokenizer.encode_pair_windows("9876", "a", 8, 0), "shorten the first text");

  const nn::ModelInput input = tokenizer.batch(tokenizer.encode_windows("987", 4, 0));
  const auto id = [&](const char* token) { return tokenizer.id(token).value_or(-1); };
  CHECK(input.values.shape() == Shape{2, 4});
  CHECK(input.values.to_vector<int64_t>() == Ids{1, id("9"), id("8"), 2, 1, id("7"), 2, 0});
  CHECK(input.lengths == Ids{4, 3});
  CHECK(!input.token_types.defined());
  const Tokenizer v3(fixture("v3"));
  const std::vector rows{v3.encode_pair("", ""), v3.encode("")};
  CHECK(v3.batch(rows).token_types.to_vector<int64_t>() == Ids{0, 0, 1, 0, 0, 0});
  CHECK(characters("é😀ab", 1, 3) == "😀a");
  CHECK(characters("é", 3, 5).empty());
}

TEST_CASE("a very long word comes back whole") {
  for (const char* name : {"v1", "v3", "t5"}) {
    const Tokenizer tokenizer(fixture(name));
    const std::string word(100'000, 'a');
    const bool same =
        tokenizer.decode(tokenizer.encode(word).ids, {.special_tokens = false}) == word;
    CHECK(same);
  }
}

TEST_CASE("special tokens in a text are plain text if the config says so") {
  const Tokenizer tokenizer =
      changed("v1", "tokenizer_config.json", R"({"split_special_tokens": true})");
  CHECK(tokenizer.decode(tokenizer.encode("a [SEP]").ids, {.special_tokens = false}) == "a [SEP]");
}

TEST_CASE("tokenizer files that are missing, damaged or not implemented are errors") {
  const test::TemporaryFolder folder;
  folder.write("config.json", R"({"model_type": "deberta-v2"})");
  CHECK_ERROR(Tokenizer(folder.path()), "has no tokenizer.json or spm.model");
  CHECK_ERROR(Tokenizer(fixture("v3")).encode("ab\xFF"), "byte 3 of the text is not UTF-8");
  CHECK_ERROR(changed("v3", "spm.model", "some text"), "spm.model is not a SentencePiece");
  CHECK_ERROR(changed("v3", "spm.model", "version https://git-lfs"), "spm.model is a Git LFS");
  CHECK_ERROR(changed("v3", "tokenizer_config.json", R"({"tokenizer_class": "XLNetTokenizer"})"),
              "XLNetTokenizer is not implemented");
  CHECK_ERROR(changed("v3", "tokenizer_config.json", R"({"cls_token": null})"),
              "cls_token is null");
  CHECK_ERROR(changed("v3", "tokenizer_config.json", R"({"sep_token": 3})"),
              "tokenizer_config.json: ");
  CHECK_ERROR(changed("v3", "added_tokens.json", R"({"a": "b"})"), "added_tokens.json: ");
  CHECK_ERROR(changed("v1", "merges.txt", "a a\nzz top\n"), "merges.txt: merge 2 needs the token");
  CHECK_ERROR(changed("v1", "vocab.json", R"({"a": -1})"), "vocab.json: -1 is not");
  CHECK_ERROR(changed("v1-saved", "tokenizer.json", "{}"), "tokenizer.json: ");
  CHECK_ERROR(patched("v3-saved", R"({"model": {"vocab": []}})"), "is not one of the 0 tokens");
  CHECK_ERROR(patched("t5-saved", R"({"normalizer": {"precompiled_charsmap": "////////"}})"),
              "cut short");
  CHECK_ERROR(patched("described-bpe", R"({"model": {"dropout": 0.1}})"),
              "dropout is not implemented");
  CHECK_ERROR(patched("described-bpe", R"({"normalizer": {"type": "Replace", "content": "",
                                                          "pattern": {"Regex": "("}}})"),
              "regular expression (");
  for (const char* stage : {"normalizer", "pre_tokenizer", "model", "post_processor", "decoder"}) {
    CHECK_ERROR(
        patched("described-unigram", message("{\"", stage, R"(": {"type": "New"}})").c_str()),
        message("tokenizer.json: the ", stage, " New is not implemented"));
  }
}

}  // namespace
}  // namespace encore::io
