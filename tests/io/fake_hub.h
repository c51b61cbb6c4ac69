#pragma once

#include <httplib.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include <encore/nn/io/hub/hub.h>
#include <encore/tests/support/support.h>

namespace encore::test {

/// Changes environment variables for a scope.
class Environment {
 public:
  Environment() = default;
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  ~Environment() {
    for (const auto& [name, value] : before_) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }
  }

  void set(const char* name, const std::string& value) {
    const char* old = std::getenv(name);
    before_.emplace(name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
    setenv(name, value.c_str(), 1);
  }

 private:
  std::map<std::string, std::optional<std::string>> before_;
};

/// A loopback port that is reserved but not listened on, so connecting to it fails.
class ClosedPort {
 public:
  ClosedPort() {
    socklen_t size = sizeof address_;
    REQUIRE(bind(socket_, reinterpret_cast<sockaddr*>(&address_), size) == 0);
    getsockname(socket_, reinterpret_cast<sockaddr*>(&address_), &size);
  }
  ~ClosedPort() { close(socket_); }
  ClosedPort(const ClosedPort&) = delete;
  ClosedPort& operator=(const ClosedPort&) = delete;

  std::string url() const { return message("http://127.0.0.1:", ntohs(address_.sin_port)); }

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

/// An HTTP server on a loopback address, by default at a free port. It remembers its requests.
class LoopbackServer {
 public:
  explicit LoopbackServer(const httplib::Server::Handler& handler,
                          const std::string& host = "127.0.0.1", int port = 0) {
    server_.set_tcp_nodelay(true);
    server_.Get(".*", [this, handler](const httplib::Request& request, httplib::Response& answer) {
      const std::lock_guard lock(mutex_);
      log_.push_back(message(request.method, ' ', request.path, ' ',
                             request.get_header_value("Authorization"), ' ',
                             request.get_header_value("Range")));
      handler(request, answer);
    });
    port_ = port == 0                          ? server_.bind_to_any_port(host)
            : server_.bind_to_port(host, port) ? port
                                               : -1;
    REQUIRE(port_ > 0);
    url_ = message("http://", host, ':', port_);
    thread_ = std::thread([this] { server_.listen_after_bind(); });
    while (!server_.is_running()) std::this_thread::yield();
  }
  ~LoopbackServer() {
    server_.stop();
    thread_.join();
  }

  const std::string& url() const { return url_; }
  int port() const { return port_; }
  /// How many requests had `part` in their method, path, authorization or range.
  int64_t count(const std::string& part = "") {
    const std::lock_guard lock(mutex_);
    return std::count_if(log_.begin(), log_.end(),
                         [&](const auto& line) { return line.find(part) != std::string::npos; });
  }

 private:
  httplib::Server server_;
  std::string url_;
  int port_;
  std::thread thread_;
  std::mutex mutex_;
  std::vector<std::string> log_;
};

/// Serves the model `owner/model` as the hub does: small files by a relative redirect, weights by
/// a redirect to another server. While it lives, the environment points at it and at a new cache.
struct FakeHub {
  static constexpr const char* model_name = "owner/model";
  // The two-block example of FIPS 180-2, and its SHA-256.
  static constexpr const char* weights = "abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq";
  static constexpr const char* checksum =
      "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1";

  TemporaryFolder home;
  Environment environment;
  std::string commit = std::string(40, 'a');
  std::map<std::string, std::string> files = {
      {"config.json", "{}"}, {"vocab.json", R"({"a": 0})"}, {"model.safetensors", weights}};
  bool redirects = true;
  int cuts = 0;  ///< how many downloads of weights break off after five bytes
  /// Sees a request to the hub first, and returns whether it has answered it.
  std::function<bool(const httplib::Request&, httplib::Response&)> intercept;
  /// Runs before the weights' bytes are sent.
  std::function<void()> before_weights = [] {};
  LoopbackServer storage{[this](const auto& request, auto& answer) { send(request, answer); }};
  LoopbackServer hub{[this](const auto& request, auto& answer) { resolve(request, answer); }};

  FakeHub() {
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH",
          "HUGGING_FACE_HUB_TOKEN", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_OFFLINE",
          "TRANSFORMERS_OFFLINE", "XDG_CACHE_HOME", "HF_HUB_DISABLE_SYMLINKS"}) {
      environment.set(name, "");
    }
    environment.set("HOME", home.path());
    environment.set("HF_HOME", home.path());
    environment.set("HF_ENDPOINT", hub.url());
    environment.set("no_proxy", "*");
  }

  std::filesystem::path cache() const { return home / "hub/models--owner--model"; }
  std::filesystem::path snapshot() const { return cache() / "snapshots" / commit; }

 private:
  static std::string name_of(const httplib::Request& request) {
    return request.path.substr(request.path.rfind('/') + 1);
  }

  void resolve(const httplib::Request& request, httplib::Response& answer) {
    if (intercept && intercept(request, answer)) return;
    if (request.path.starts_with("/small/")) return send(request, answer);
    answer.status = 401;
    if (!request.path.starts_with("/owner/model/resolve/")) return;
    const std::string name = name_of(request);
    answer.set_header("X-Repo-Commit", commit);
    if (!files.contains(name)) {
      answer.status = 404;
      return answer.set_header("X-Error-Code", "EntryNotFound");
    }
    const bool large = name.ends_with(".safetensors");
    const std::string etag =
        message('"', large ? checksum : to_string(std::hash<std::string>()(files[name])), '"');
    if (!redirects) {
      answer.set_header("ETag", "W/" + etag);
      return send(request, answer);
    }
    answer.set_header("X-Linked-Etag", etag);
    if (large) answer.set_header("X-Linked-Size", to_string(files[name].size()));
    answer.set_redirect(large ? storage.url() + "/" + name : "/small/" + name, large ? 302 : 307);
  }

  void send(const httplib::Request& request, httplib::Response& answer) {
    const std::string body = files.at(name_of(request));
    if (request.method == "GET" && body == weights) before_weights();
    const bool cut = request.method == "GET" && body == weights && cuts-- > 0;
    answer.status = request.ranges.empty() ? 200 : 206;
    answer.set_content_provider(body.size(), "application/octet-stream",
                                [body, cut](size_t offset, size_t length, httplib::DataSink& sink) {
                                  sink.write(body.data() + offset, cut ? 5 : length);
                                  return !cut;
                                });
  }
};

/// Makes the hub answer the next `times` requests for `file` with an error.
inline void refuse(FakeHub& fake, const std::string& file, int status, const std::string& code = "",
                   int times = 1000) {
  fake.intercept = [=](const httplib::Request& request, httplib::Response& answer) mutable {
    if (!request.path.ends_with(file) || times-- <= 0) return false;
    answer.status = status;
    answer.set_header("Retry-After", "0");
    if (!code.empty()) answer.set_header("X-Error-Code", code);
    return true;
  };
}

inline std::string offline_result(const std::string& name) {
  Environment environment;
  environment.set("HF_HUB_OFFLINE", "True");
  return error_of([&] { io::resolve_model(name); });
}

inline bool works_offline() { return offline_result(FakeHub::model_name) == "(no error)"; }

}  // namespace encore::test
