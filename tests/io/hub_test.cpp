#include <atomic>
#include <future>

#include <encore/nn/internal/files.h>
#include <encore/nn/io/hub/hub.h>
#include <encore/tests/io/child_process.h>
#include <encore/tests/io/fake_hub.h>

namespace encore::io {
namespace {

namespace fs = std::filesystem;
using internal::read_file;
using test::FakeHub;

const std::string model = "owner/model";

/// Makes the hub answer the next `times` requests for `file` with an error.
void refuse(FakeHub& fake, const std::string& file, int status, const std::string& code = "",
            int times = 1000) {
  fake.intercept = [=](const httplib::Request& request, httplib::Response& answer) mutable {
    if (!request.path.ends_with(file) || times-- <= 0) return false;
    answer.status = status;
    answer.set_header("Retry-After", "0");
    if (!code.empty()) answer.set_header("X-Error-Code", code);
    return true;
  };
}

/// Makes the hub answer each download of weights with a redirect to `location`.
void redirect_weights(FakeHub& fake, const std::string& location) {
  fake.intercept = [=](const httplib::Request& request, httplib::Response& answer) {
    if (request.method != "GET" || !request.path.ends_with("model.safetensors")) return false;
    answer.set_redirect(location);
    return true;
  };
}

/// Returns false if `holds` is still not true after a minute or so.
bool wait_until(const std::function<bool()>& holds) {
  for (int i = 0; i < 12'000 && !holds(); ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return holds();
}

std::string offline_result(const std::string& name) {
  test::Environment environment;
  environment.set("HF_HUB_OFFLINE", "True");
  return test::error_of([&] { resolve_model(name); });
}

bool works_offline() { return offline_result(model) == "(no error)"; }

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

TEST_CASE_FIXTURE(FakeHub, "a download fills the standard cache; a warm start asks once") {
  SUBCASE("from the hub") { redirects = true; }
  SUBCASE("from a mirror") { redirects = false; }
  files["pytorch_model.bin"] = "other weights";
  CHECK(resolve_model(model) == snapshot());
  for (const char* name : {"config.json", "vocab.json", "model.safetensors"}) {
    CHECK(read_file(snapshot() / name) == files[name]);
  }
  CHECK(fs::read_symlink(snapshot() / "model.safetensors") == fs::path("../../blobs") / checksum);
  CHECK(read_file(cache() / "refs/main") == commit);
  CHECK(fs::exists(cache() / ".no_exist" / commit / "added_tokens.json"));
  CHECK(hub.count("pytorch_model.bin") == 0);

  const int64_t before = hub.count();
  CHECK(resolve_model(model) == snapshot());
  CHECK(works_offline());
  CHECK(hub.count() == before + 1);
}

TEST_CASE_FIXTURE(FakeHub, "a new commit reuses unchanged blobs") {
  resolve_model(model);
  commit = std::string(40, 'b');
  files["config.json"] = "{ }";
  CHECK(read_file(resolve_model(model) / "config.json") == "{ }");
  CHECK(read_file(cache() / "refs/main") == commit);
  CHECK(storage.count("GET") == 1);
}

TEST_CASE_FIXTURE(FakeHub, "the cache is where the variables say") {
  const fs::path rest = fs::path("models--owner--model/snapshots") / commit;
  environment.set("HF_HOME", "");
  CHECK(resolve_model(model) == home / ".cache/huggingface/hub" / rest);
  environment.set("XDG_CACHE_HOME", home / "xdg");
  CHECK(resolve_model(model) == home / "xdg/huggingface/hub" / rest);
  environment.set("HF_HUB_CACHE", "~/own");
  CHECK(resolve_model(model) == home / "own" / rest);
  environment.set("HF_HUB_CACHE", home.write("file", ""));
  CHECK_ERROR(resolve_model(model), "set HF_HOME to a writable folder");
}

TEST_CASE_FIXTURE(FakeHub, "the token goes to the hub and does not follow to another server") {
  home.write("token", "from-file\n");
  std::string token = "from-file";
  SUBCASE("from the file") { environment.set("HF_TOKEN", ""); }
  SUBCASE("from the variable") { environment.set("HF_TOKEN", token = "from-variable"); }
  resolve_model(model);
  CHECK(hub.count("Bearer " + token) == hub.count());
  CHECK(storage.count() == 1);
  CHECK(storage.count("Bearer") == 0);
}

TEST_CASE_FIXTURE(FakeHub,
                  "the token does not follow to an address that only looks like the hub's") {
  environment.set("HF_TOKEN", "secret");
  test::LoopbackServer twin(
      [](const auto&, httplib::Response& answer) { answer.set_content(weights, "text/plain"); },
      "127.0.0.2", hub.port());
  const std::string bare_storage = storage.url().substr(storage.url().find("127"));
  std::string location;
  SUBCASE("another host at the same port") { location = twin.url(); }
  SUBCASE("the hub's address as a user's name") { location = hub.url() + "@" + bare_storage; }
  SUBCASE("an address without a scheme") { location = "//" + bare_storage; }
  redirect_weights(*this, location + "/model.safetensors");
  CHECK(read_file(resolve_model(model) / "model.safetensors") == weights);
  CHECK(hub.count("Bearer secret") == hub.count());
  CHECK(twin.count() + storage.count() == 1);
  CHECK(twin.count("secret") + storage.count("secret") == 0);
}

TEST_CASE_FIXTURE(FakeHub, "a renamed model is followed, with the token") {
  environment.set("HF_TOKEN", "secret");
  intercept = [](const httplib::Request& request, httplib::Response& answer) {
    if (!request.path.starts_with("/old/")) return false;
    answer.set_redirect("/owner/" + request.path.substr(5), 307);
    return true;
  };
  CHECK(read_file(resolve_model("old/model") / "model.safetensors") == weights);
  CHECK(hub.count("Bearer secret") == hub.count());
  CHECK(storage.count("secret") == 0);
}

TEST_CASE_FIXTURE(FakeHub, "a redirect may not loop, or lead to a local file") {
  redirect_weights(*this, "model.safetensors");
  CHECK_ERROR(resolve_model(model), "too many redirects");
  redirect_weights(*this, "file://" + home.write("local", weights).string());
  CHECK_ERROR(resolve_model(model), "redirects to an address that is not HTTPS");
  CHECK(!works_offline());
}

TEST_CASE_FIXTURE(FakeHub, "a private model needs the right token, which no message shows") {
  intercept = [](const httplib::Request& request, httplib::Response& answer) {
    answer.status = 401;
    return request.get_header_value("Authorization") != "Bearer right";
  };
  CHECK_ERROR(resolve_model(model),
              "401): check the spelling; a private model needs a valid HF_TOKEN");
  environment.set("HF_TOKEN", "expired");
  CHECK(test::error_of([] { resolve_model(model); }).find("expired") == std::string::npos);
  CHECK(hub.count() == 2);  // asking again would not help
  environment.set("HF_TOKEN", "right");
  CHECK(resolve_model(model) == snapshot());
}

TEST_CASE_FIXTURE(FakeHub, "a refusal of the bytes themselves is explained, and not kept") {
  int status = 0;
  intercept = [&](const httplib::Request& request, httplib::Response& answer) {
    if (request.method != "GET" || !request.path.ends_with("model.safetensors")) return false;
    answer.status = status;
    answer.set_header("Retry-After", "0");
    answer.set_content(std::string(status == 500 ? 2'000'000 : 56, '!'), "text/plain");
    return true;
  };
  const std::pair<int, const char*> refusals[]{{401, "401; set HF_TOKEN"},
                                               {404, "HTTP status 404"},
                                               {429, "429; wait a while"},
                                               {500, "runs on for over 1000000 bytes"}};
  for (const auto& [code, explanation] : refusals) {
    status = code;
    const char* part = explanation;
    CHECK_ERROR(resolve_model(model), part);
    CHECK(!works_offline());
  }
  intercept = nullptr;
  CHECK(read_file(resolve_model(model) / "model.safetensors") == weights);
  CHECK(storage.count("bytes=") == 0);
}

TEST_CASE_FIXTURE(FakeHub, "the hub's refusals are explained") {
  CHECK_ERROR(resolve_model("models/typo"), "models/typo is neither a local path nor a model on");
  refuse(*this, "", 404, "RepoNotFound");
  CHECK_ERROR(resolve_model(model), "neither a local path nor a model on");
  refuse(*this, "", 404, "EntryNotFound");
  CHECK_ERROR(resolve_model(model), "has no config.json");
  refuse(*this, "", 401, "GatedRepo");
  CHECK_ERROR(resolve_model(model), "is gated");
  refuse(*this, "", 429);
  CHECK_ERROR(resolve_model(model), "429; wait a while");
  CHECK(fs::is_empty(home.path()));
  refuse(*this, "model.safetensors", 403, "GatedRepo");
  CHECK_ERROR(resolve_model(model), "is gated");
}

TEST_CASE_FIXTURE(FakeHub, "a rate limit is waited out") {
  refuse(*this, "vocab.json", 429, "", 2);
  CHECK(read_file(resolve_model(model) / "vocab.json") == files["vocab.json"]);
}

TEST_CASE_FIXTURE(FakeHub, "a cut download never looks complete, and resumes") {
  cuts = 5;
  intercept = [](const httplib::Request& request, httplib::Response& answer) {
    answer.status = 404;
    return request.get_header_value("Range") == "bytes=25-";
  };
  CHECK_ERROR(resolve_model(model), "cannot download model.safetensors");
  intercept = nullptr;
  CHECK(!fs::exists(cache() / "blobs" / checksum));
  CHECK(!works_offline());
  CHECK(read_file(resolve_model(model) / "model.safetensors") == weights);
  CHECK(storage.count("bytes=25-") == 1);
}

TEST_CASE_FIXTURE(FakeHub, "HB3: a try that made progress does not count") {
  cuts = 8;
  CHECK(read_file(resolve_model(model) / "model.safetensors") == weights);
  CHECK(storage.count("GET") == 9);
}

TEST_CASE_FIXTURE(FakeHub, "HB1: the wait that a RateLimit header asks for is kept") {
  const auto free_at = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  intercept = [&](const httplib::Request&, httplib::Response& answer) {
    if (std::chrono::steady_clock::now() >= free_at) return false;
    answer.status = 429;
    answer.set_header("RateLimit", R"("resolvers";r=0;t=2)");
    return true;
  };
  CHECK(read_file(resolve_model(model) / "model.safetensors") == weights);
}

TEST_CASE_FIXTURE(FakeHub, "HB2: a mirror need not say how large a file is") {
  intercept = [&](const httplib::Request& request, httplib::Response& answer) {
    if (!request.path.ends_with("model.safetensors")) return false;
    answer.set_header("X-Repo-Commit", commit);
    answer.set_header("ETag", checksum);
    answer.set_chunked_content_provider("text/plain", [](size_t, httplib::DataSink& sink) {
      sink.os << weights;
      sink.done();
      return true;
    });
    return true;
  };
  CHECK(read_file(resolve_model(model) / "model.safetensors") == weights);
}

TEST_CASE_FIXTURE(FakeHub, "wrong bytes are caught by the checksum") {
  files["model.safetensors"][0] = 'x';
  CHECK_ERROR(resolve_model(model), "SHA-256 checksum is wrong");
  CHECK(!works_offline());
  files["model.safetensors"] = weights;
  home.write(cache() / "blobs" / message(checksum, ".incomplete"), "stale");
  CHECK(read_file(resolve_model(model) / "model.safetensors") == weights);
}

TEST_CASE_FIXTURE(FakeHub, "a body of the wrong size is refused") {
  std::string body = "{";
  intercept = [&](const httplib::Request& request, httplib::Response& answer) {
    if (request.method == "GET") answer.set_content(body, "text/plain");
    return request.method == "GET";
  };
  CHECK_ERROR(resolve_model(model), "got 1 of 2 bytes");
  body = "<html>sign in</html>";
  CHECK_ERROR(resolve_model(model), "more than the 2 bytes");
  CHECK(!fs::exists(snapshot() / "config.json"));
}

TEST_CASE_FIXTURE(FakeHub, "an ETag or a commit cannot name a file outside the cache") {
  std::string etag = "plain";
  SUBCASE("an ETag") { etag = "../../../escaped"; }
  SUBCASE("a commit") { commit = "../../../" + std::string(31, 'a'); }
  intercept = [&](const httplib::Request&, httplib::Response& answer) {
    answer.set_header("X-Repo-Commit", commit);
    answer.set_header("ETag", etag);
    answer.set_content("{}", "text/plain");
    return true;
  };
  CHECK_ERROR(resolve_model(model), "lacks a valid commit, ETag or size");
  CHECK(fs::is_empty(home.path()));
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

TEST_CASE_FIXTURE(FakeHub, "a complete cache is used when the hub fails") {
  const fs::path first = resolve_model(model);
  const test::Warnings warnings;
  const test::ClosedPort closed;
  SUBCASE("with an error") { refuse(*this, "", 503); }
  SUBCASE("with no connection") { environment.set("HF_ENDPOINT", closed.url()); }
  SUBCASE("in the middle of an update") {
    commit = std::string(40, 'b');
    refuse(*this, "vocab.json", 500);
  }
  CHECK(resolve_model(model) == first);
  CHECK(test::Warnings::all().size() == 1);
}

TEST_CASE_FIXTURE(FakeHub, "a cache that Python filled works offline, unless left half updated") {
  CHECK(offline_result(model).find("offline mode is on") != std::string::npos);
  home.write(cache() / "refs/main", commit);
  home.write(snapshot() / "config.json", "{}");
  CHECK(!works_offline());
  home.write(snapshot() / "model.safetensors", weights);
  const test::Warnings warnings;
  CHECK(works_offline());
  CHECK(test::Warnings::all().at(0).find("defaults apply") != std::string::npos);
  CHECK(hub.count() == 0);

  refuse(*this, "vocab.json", 500);
  CHECK_ERROR(resolve_model(model), "vocab.json cannot be fetched");
  CHECK(!works_offline());
  intercept = nullptr;
  CHECK(fs::exists(resolve_model(model) / "vocab.json"));
  CHECK(storage.count() == 0);
}

// The layout is that which huggingface_hub's snapshot_download leaves.
TEST_CASE_FIXTURE(FakeHub,
                  "Python's links and blobs serve offline, moved, and without a download") {
  files["tokenizer_config.json"] = "{ }";
  fs::create_directories(snapshot());
  for (const auto& [name, content] : files) {
    const std::string etag =
        content == weights ? checksum : to_string(std::hash<std::string>()(content));
    home.write(cache() / "blobs" / etag, content);
    home.write("hub/.locks/models--owner--model/" + etag + ".lock", "");
    fs::create_symlink("../../blobs/" + etag, snapshot() / name);
  }
  home.write(cache() / "refs/main", commit);
  const test::Warnings warnings;
  CHECK(works_offline());
  CHECK(hub.count() == 0);
  CHECK(resolve_model(model) == snapshot());
  CHECK(hub.count("GET") + storage.count() == 0);

  fs::rename(home / "hub", home / "moved");
  environment.set("HF_HUB_CACHE", home / "moved");
  environment.set("HF_HUB_OFFLINE", "1");
  CHECK(read_file(resolve_model(model) / "model.safetensors") == weights);
  CHECK(test::Warnings::all().empty());
  fs::remove(home / "moved/models--owner--model/blobs" / checksum);
  CHECK(!works_offline());
}

TEST_CASE("two processes share one download, and either may be killed") {
  if (test::ChildProcess::is_this_one()) {
    CHECK(read_file(resolve_model(model) / "model.safetensors") == FakeHub::weights);
    return;
  }
  for (const bool kills : {false, true}) {
    std::atomic<bool> asked = false, may_send = false;
    FakeHub fake;
    fake.environment.set("HF_HUB_DOWNLOAD_TIMEOUT", "600");
    fake.before_weights = [&] {
      asked = true;
      wait_until([&] { return may_send.load(); });
    };
    test::ChildProcess first;
    REQUIRE(wait_until([&] { return asked.load(); }));
    test::ChildProcess second;
    CHECK(wait_until(
        [&] { return second.output().find("waiting for another download") != std::string::npos; }));
    CHECK(!works_offline());
    if (kills) first.kill();
    may_send = true;
    if (!kills) first.check_passes();
    second.check_passes();
    CHECK(fake.storage.count("GET") == (kills ? 2 : 1));
    CHECK(fake.hub.count("GET /small/config.json") == 1);
    CHECK(works_offline());
  }
}

TEST_CASE_FIXTURE(FakeHub, "two threads at once download each file once") {
  auto other = std::async(std::launch::async, resolve_model, model);
  CHECK(read_file(resolve_model(model) / "model.safetensors") == weights);
  CHECK(other.get() == snapshot());
  CHECK(storage.count("GET") == 1);
  CHECK(hub.count("GET /small/config.json") == 1);
}

}  // namespace
}  // namespace encore::io
