// Which files of a model are fetched.

#include <encore/nn/internal/files.h>
#include <encore/nn/io/hub/hub.h>
#include <encore/tests/io/fake_hub.h>

namespace encore::io {
namespace {

namespace fs = std::filesystem;
using internal::read_file;
using test::FakeHub;
using test::refuse;
using test::works_offline;

const std::string model = FakeHub::model_name;

TEST_CASE("hub names are told from paths") {
  for (const char* name : {"gpt2", "facebook/wav2vec2-base-960h", "a_b/c.d"}) {
    CHECK(is_hub_name(name));
  }
  for (const char* name : {"", "/a", "a/", "./a", "../a", "~/a", "a/b/c", "a b", "a--b", "a?b"}) {
    CHECK(!is_hub_name(name));
  }
}

TEST_CASE_FIXTURE(FakeHub, "paths never reach the hub") {
  home.write("config.json", "{}");
  CHECK(resolve_model(home.path()) == home.path());
  CHECK_ERROR(resolve_model(home / "typo"), "typo\" is neither a local path nor");
  CHECK(hub.count() == 0);
}

TEST_CASE_FIXTURE(FakeHub, "shards are fetched by their index") {
  files.erase("model.safetensors");
  files["1.safetensors"] = files["2.safetensors"] = weights;
  std::string& index = files["model.safetensors.index.json"];
  SUBCASE("all of them") {
    index = R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})";
    CHECK(read_file(resolve_model(model) / "2.safetensors") == weights);
    CHECK(works_offline());
    fs::remove(snapshot() / "2.safetensors");
    CHECK(!works_offline());
  }
  SUBCASE("but none outside the folder") {
    for (const std::string name : {"../1.safetensors", "..", "%2e%2e%2f1", "a?b", "a/b", ""}) {
      index = R"({"weight_map": {"a": ")" + name + R"("}})";
      commit[0] = static_cast<char>(commit[0] == 'a' ? '0' : commit[0] + 1);
      CHECK_ERROR(resolve_model(model), '"' + name + "\" is not a plain file name");
    }
    CHECK(storage.count() == 0);
  }
}

TEST_CASE_FIXTURE(FakeHub, "PyTorch weights are fetched when there are no safetensors") {
  files.erase("model.safetensors");
  files["tokenizer.json"] = files["tokenizer.model"] = "tokens";
  std::string name;
  SUBCASE("whole") { name = "pytorch_model.bin"; }
  SUBCASE("in shards") {
    name = "1.bin";
    files["pytorch_model.bin.index.json"] = R"({"weight_map": {"a": "1.bin"}})";
  }
  files[name] = "pickle";
  CHECK(read_file(resolve_model(model) / name) == "pickle");
  CHECK(read_file(snapshot() / "tokenizer.json") == "tokens");
  CHECK(read_file(snapshot() / "tokenizer.model") == "tokens");
  const int64_t before = hub.count();
  CHECK(resolve_model(model) == snapshot());
  CHECK(hub.count() == before + 1);
  CHECK(works_offline());
  fs::remove(snapshot() / name);
  CHECK(!works_offline());
}

TEST_CASE_FIXTURE(FakeHub, "a model without weights is explained") {
  files.erase("model.safetensors");
  CHECK_ERROR(resolve_model(model), "has no model.safetensors or pytorch_model.bin");
}

TEST_CASE_FIXTURE(FakeHub, "a model without a configuration is its NeMo archive") {
  files = {{"model.nemo", "archive"}};
  const fs::path archive = snapshot() / "model.nemo";
  const test::Warnings warnings;
  CHECK(resolve_model(model) == archive);
  CHECK(read_file(archive) == "archive");
  size_t warning_count = 0;
  SUBCASE("on a warm start") {}
  SUBCASE("offline") { environment.set("HF_HUB_OFFLINE", "1"); }
  SUBCASE("when the hub fails") {
    refuse(*this, "", 503);
    warning_count = 1;
  }
  CHECK(resolve_model(model) == archive);
  CHECK(hub.count("GET /small/model.nemo") == 1);
  CHECK(test::Warnings::all().size() == warning_count);
}

TEST_CASE_FIXTURE(FakeHub, "a configuration is preferred to a NeMo archive") {
  files["model.nemo"] = "archive";
  SUBCASE("with an empty cache") {}
  SUBCASE("when Python has cached the archive") {
    home.write(cache() / "refs/main", commit);
    home.write(snapshot() / "model.nemo", "archive");
  }
  CHECK(resolve_model(model) == snapshot());
  CHECK(read_file(snapshot() / "config.json") == "{}");
  CHECK(hub.count("model.nemo") == 0);
}

TEST_CASE_FIXTURE(FakeHub, "a model that is refused, or only outlined, costs no weights") {
  const auto refuse = [](const fs::path& folder) { fail("no ", read_file(folder / "vocab.json")); };
  CHECK_ERROR(resolve_model_with(model, {.check = refuse}), R"(no {"a": 0})");
  CHECK(read_file(resolve_model_with(model, {.weights = false}) / "config.json") == "{}");
  CHECK(hub.count("model.safetensors") + storage.count() == 0);
  const fs::path whole = resolve_model(model);
  CHECK(read_file(whole / "model.safetensors") == weights);
  commit = std::string(40, 'b');
  CHECK(resolve_model_with(model, {.weights = false}) == snapshot());
  environment.set("HF_HUB_OFFLINE", "1");
  CHECK(resolve_model(model) == whole);
}

TEST_CASE_FIXTURE(FakeHub, "the settings of sentence-transformers' modules are fetched too") {
  files["modules.json"] = R"([{"path": ""}, {"path": "1_Pooling"}, {"path": "../outside"}, 3])";
  files["sentence_bert_config.json"] = "{ }";
  const fs::path folder = resolve_model(model);
  CHECK(fs::exists(folder / "1_Pooling/config.json"));
  CHECK(fs::exists(folder / "sentence_bert_config.json"));
  CHECK(hub.count("outside") == 0);
}

TEST_CASE_FIXTURE(FakeHub, "an adapter on the hub is fetched, and so is a local adapter's base") {
  const auto settings = [](const std::string& base, const char* more = "") {
    return message(R"({"peft_type": "LORA", "base_model_name_or_path": ")", base, '"', more, '}');
  };
  const fs::path local = home.write("adapter/adapter_config.json", settings(model)).parent_path();
  CHECK(resolve_model(local) == local);
  CHECK(fs::exists(snapshot() / "model.safetensors"));
  home.write("adapter/adapter_config.json", settings(model, R"(, "revision": "v2")"));
  CHECK_ERROR(resolve_model(local), "at revision v2");

  const fs::path base = snapshot();
  commit = std::string(40, 'b');
  files = {{"adapter_config.json", settings(base)}, {"adapter_model.safetensors", weights}};
  CHECK(fs::exists(resolve_model(model) / "adapter_model.safetensors"));
  environment.set("HF_HUB_OFFLINE", "1");
  CHECK(resolve_model(model) == snapshot());
}

}  // namespace
}  // namespace encore::io
