// Tokens, redirects and proxies, and servers that fail or answer in unusual ways.

#include <utility>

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

/// Makes the hub refuse every request, and give a reason.
void refuse_because(FakeHub& fake, int status, const std::string& reason) {
  fake.intercept = [=](const httplib::Request&, httplib::Response& answer) {
    answer.status = status;
    answer.set_header("X-Error-Message", reason);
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

TEST_CASE_FIXTURE(FakeHub, "a server is asked as many times as huggingface_hub asks it") {
  refuse(*this, "config.json", 503, "", 6);
  CHECK(resolve_model(model) == snapshot());
}

TEST_CASE_FIXTURE(FakeHub, "an outage of some seconds is waited out") {
  const auto ends_at = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  intercept = [&](const httplib::Request&, httplib::Response& answer) {
    if (std::chrono::steady_clock::now() >= ends_at) return false;
    answer.status = 502;
    return true;
  };
  CHECK(read_file(resolve_model(model) / "model.safetensors") == weights);
}

TEST_CASE_FIXTURE(FakeHub, "a server that is slow to describe a file gets longer the second time") {
  environment.set("HF_HUB_ETAG_TIMEOUT", "1");
  intercept = [](const httplib::Request& request, httplib::Response&) {
    if (request.path.ends_with("main/config.json"))
      std::this_thread::sleep_for(std::chrono::seconds(3));
    return false;
  };
  CHECK(resolve_model(model) == snapshot());
}

TEST_CASE_FIXTURE(FakeHub, "the end of a rate limit that is not used up is not waited for") {
  intercept = [is_first = true](const httplib::Request&, httplib::Response& answer) mutable {
    if (!std::exchange(is_first, false)) return false;
    answer.status = 429;
    answer.set_header("RateLimit", R"("resolvers";r=40;t=6)");
    answer.set_header("Retry-After", "0");
    return true;
  };
  const test::Warnings warnings;
  CHECK(resolve_model(model) == snapshot());
  CHECK(test::Warnings::all().empty());  // a wait of six seconds would be announced
}

TEST_CASE_FIXTURE(FakeHub, "a chain of fifteen redirects is followed") {
  intercept = [](const httplib::Request& request, httplib::Response& answer) {
    const size_t hops = request.get_param_value("hops").size();
    if (!request.path.ends_with("main/config.json") || hops == 15) return false;
    answer.set_redirect(request.path + "?hops=" + std::string(hops + 1, 'x'));
    return true;
  };
  CHECK(resolve_model(model) == snapshot());
}

TEST_CASE_FIXTURE(FakeHub, "a redirect may describe a file whose storage refuses HEAD") {
  const test::LoopbackServer signed_for_get([](const auto& request, httplib::Response& answer) {
    answer.status = request.method == "GET" ? 200 : 403;
    answer.set_content(weights, "text/plain");
  });
  std::string header;
  SUBCASE("by X-Linked-Etag") { header = "X-Linked-Etag"; }
  SUBCASE("by ETag") { header = "ETag"; }
  intercept = [&](const httplib::Request& request, httplib::Response& answer) {
    if (!request.path.ends_with("model.safetensors")) return false;
    answer.set_header("X-Repo-Commit", commit);
    answer.set_header(header, checksum);
    answer.set_redirect(signed_for_get.url() + "/weights");
    return true;
  };
  CHECK(read_file(resolve_model(model) / "model.safetensors") == weights);
}

TEST_CASE_FIXTURE(FakeHub, "a mirror may compress a file, and have ETags of its own kind") {
  // Python's zlib.compress(b'{"a": 0}')
  const std::string packed("\x78\x9c\xab\x56\x4a\x54\xb2\x52\x30\xa8\x05\x00\x09\xe3\x02\x28", 16);
  std::string etag = "plain", body = files["vocab.json"];
  SUBCASE("compressed") { body = packed; }
  SUBCASE("base 64") { etag = "8-vy_Gp6+Pv.Fo=="; }
  intercept = [&](const httplib::Request& request, httplib::Response& answer) {
    if (!request.path.ends_with("vocab.json")) return false;
    answer.set_header("X-Repo-Commit", commit);
    answer.set_header("ETag", '"' + etag + '"');
    if (body == packed) answer.set_header("Content-Encoding", "deflate");
    answer.set_content(body, "application/octet-stream");
    return true;
  };
  CHECK(read_file(resolve_model(model) / "vocab.json") == files["vocab.json"]);
  CHECK(fs::exists(cache() / "blobs" / etag));
}

TEST_CASE_FIXTURE(FakeHub, "the server's own reason for a refusal is shown") {
  refuse_because(*this, 403, "Access to this resource is disabled.");
  CHECK_ERROR(resolve_model(model), "403: Access to this resource is disabled.");
  CHECK(test::error_of([] { resolve_model(model); }).find("spelling") == std::string::npos);
}

TEST_CASE_FIXTURE(FakeHub, "a token that has expired is not taken for a misspelt name") {
  refuse_because(*this, 401, "Invalid credentials in Authorization header");
  CHECK_ERROR(resolve_model(model), "Authorization header; set HF_TOKEN");
}

TEST_CASE_FIXTURE(FakeHub, "an adapter's config beside full weights is fetched with them") {
  files["adapter_config.json"] = "{}";
  CHECK(fs::exists(resolve_model(model) / "adapter_config.json"));
}

TEST_CASE_FIXTURE(FakeHub, "a password in the endpoint comes before the token") {
  environment.set("HF_TOKEN", "secret");
  environment.set("HF_ENDPOINT", "http://me:word@" + hub.url().substr(hub.url().find("127")));
  resolve_model(model);
  CHECK(hub.count("Basic bWU6d29yZA==") == hub.count());
}

TEST_CASE_FIXTURE(FakeHub, "HTTP_PROXY may be in upper case") {
  test::LoopbackServer proxy([](const auto&, httplib::Response& answer) { answer.status = 407; });
  for (const char* name : {"no_proxy", "NO_PROXY", "http_proxy", "all_proxy", "ALL_PROXY"})
    environment.set(name, "");
  environment.set("HTTP_PROXY", proxy.url());
  CHECK_ERROR(resolve_model(model), "HTTP status 407");
  CHECK((proxy.count() == 1 && hub.count() == 0));
  environment.set("NO_PROXY", "127.0.0.1");
  CHECK(resolve_model(model) == snapshot());
}

TEST_CASE_FIXTURE(FakeHub, "a file of certificates that is not there is named as the cause") {
  environment.set("SSL_CERT_FILE", home / "absent.pem");
  environment.set("HF_ENDPOINT", message("https://127.0.0.1:", hub.port()));
  CHECK_ERROR(resolve_model(model), "set SSL_CERT_FILE");
}

}  // namespace
}  // namespace encore::io
