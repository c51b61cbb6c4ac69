#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace encore::io::detail {

struct Response {
  /// What kind of thing a `failure` is.
  enum class Cause { connection, silence, certificate, content };

  long status = 0;
  std::map<std::string, std::string> headers;  ///< by lower-case name
  std::string failure;                         ///< why the exchange broke off, if it did
  Cause cause = Cause::connection;

  std::string header(const std::string& name) const;
  bool ok() const { return failure.empty() && status / 100 == 2; }
  /// Whether asking again may help.
  bool transient() const {
    if (!failure.empty()) return cause != Cause::certificate;
    return status == 408 || status == 429 || status >= 500;
  }
  /// Whether the server compressed the body, so that its lengths and ranges are not the file's.
  bool is_encoded() const;
  std::string describe() const;
};

struct Request {
  std::string url;
  int64_t patience_seconds = 10;  ///< how long the server may stay silent
  int64_t first_byte = 0;
  /// Takes the pieces of a successful answer's body, and may throw. Without it, this is a HEAD.
  std::function<void(const Response&, std::string_view)> receive;
  /// Sees each redirect, and says whether to follow it.
  std::function<bool(const Response&)> follow = [](const Response&) { return true; };
};

/// Keeps connections open between requests. For one thread at a time.
class HttpClient {
 public:
  /// `token` is sent only to the scheme, host and port of `trusted_url`, and not at all if that has
  /// a user's name and password of its own.
  HttpClient(const std::string& trusted_url, std::string token);

  Response send(Request request);

 private:
  Response exchange(const Request& request);

  std::unique_ptr<void, void (*)(void*)> curl_;
  std::string origin_, token_;
};

}  // namespace encore::io::detail
