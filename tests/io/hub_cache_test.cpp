// The cache that encore shares with huggingface_hub: its place, its layout and its locks.

#include <pwd.h>
#include <sys/stat.h>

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
using test::offline_result;
using test::refuse;
using test::works_offline;

const std::string model = FakeHub::model_name;

/// Returns false if `holds` is still not true after a minute or so.
bool wait_until(const std::function<bool()>& holds) {
  for (int i = 0; i < 12'000 && !holds(); ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return holds();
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

TEST_CASE_FIXTURE(FakeHub, "paths in the variables are expanded as Python expands them") {
  const fs::path rest = fs::path("models--owner--model/snapshots") / commit;
  environment.set("ENCORE_TEST_SCRATCH", home / "scratch");
  environment.set("HF_HOME", "$ENCORE_TEST_SCRATCH/$ENCORE_TEST_UNSET");
  const auto folder_in_error = [](const fs::path& folder) {
    return offline_result(model).find(" in " + folder.string()) != std::string::npos;
  };
  REQUIRE(folder_in_error(home / "scratch/$ENCORE_TEST_UNSET/hub"));
  environment.set("HF_HUB_CACHE", "${ENCORE_TEST_SCRATCH}2");
  environment.set("HF_TOKEN_PATH", "~/own-token");
  home.write("own-token", "from-file");
  CHECK(resolve_model(model) == home / "scratch2" / rest);
  CHECK(hub.count("Bearer from-file") == hub.count());

  if (const passwd* user = getpwuid(getuid())) {
    const std::string name = user->pw_name;
    const fs::path own = fs::path(user->pw_dir) / "no-such-cache";
    environment.set("HF_HUB_CACHE", "~" + name + "/no-such-cache");
    CHECK(folder_in_error(own));
    environment.set("HOME", "");
    environment.set("HF_HUB_CACHE", "~/no-such-cache");
    CHECK(folder_in_error(own));
  }
}

TEST_CASE_FIXTURE(FakeHub, "HF_HUB_OFFLINE comes before TRANSFORMERS_OFFLINE") {
  environment.set("TRANSFORMERS_OFFLINE", "1");
  CHECK_ERROR(resolve_model(model), "offline mode is on");
  environment.set("HF_HUB_OFFLINE", "0");
  CHECK(resolve_model(model) == snapshot());
}

TEST_CASE_FIXTURE(FakeHub, "without links a snapshot holds files, and older links still work") {
  const fs::path linked = resolve_model(model);
  environment.set("HF_HUB_DISABLE_SYMLINKS", "1");
  commit = std::string(40, 'b');
  files["config.json"] = "{ }";
  resolve_model(model);
  for (const auto& [name, content] : files) {
    CHECK(!fs::is_symlink(snapshot() / name));
    CHECK(read_file(snapshot() / name) == content);
  }
  CHECK(read_file(linked / "model.safetensors") == weights);
  CHECK(storage.count("GET") == 1);
}

TEST_CASE_FIXTURE(FakeHub, "the cache is tagged for backups, and its group may take its locks") {
  const mode_t before = umask(022);
  resolve_model(model);
  umask(before);
  CHECK(read_file(home / "hub/CACHEDIR.TAG")
            .starts_with("Signature: 8a477f597d28d172789f06886806bc55"));
  const fs::path lock = home / "hub/.locks/models--owner--model" / message(checksum, ".lock");
  CHECK(fs::status(lock).permissions() == fs::perms(0664));
}

}  // namespace
}  // namespace encore::io
