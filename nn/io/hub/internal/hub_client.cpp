#include <openssl/evp.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <regex>
#include <thread>
#include <utility>

#include <encore/core/error.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/io/hub/internal/hub_cache.h>
#include <encore/nn/io/hub/internal/hub_client.h>
#include <encore/nn/io/hub/internal/progress.h>
#include <encore/nn/io/internal/environment.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;

using Cause = Response::Cause;

std::string read_endpoint() {
  std::string endpoint = environment("HF_ENDPOINT", "https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    fail("HF_ENDPOINT is \"", endpoint, "\": it must start with https:// or http://");
  }
  return endpoint;
}

std::string read_token() {
  if (environment_flag("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return {};
  std::string token = environment("HF_TOKEN", environment("HUGGING_FACE_HUB_TOKEN"));
  if (token.empty())
    std::ifstream(expand_path(environment("HF_TOKEN_PATH", hub_home() / "token"))) >> token;
  std::erase_if(token, [](unsigned char c) { return c <= ' '; });
  return token;
}

int64_t patience(const char* variable) {
  const int64_t seconds = parse_count(environment(variable)).value_or(0);
  return seconds == 0 ? 10 : std::min<int64_t>(seconds, 600);
}

/// The hub says when a rate limit that is used up ends as in `RateLimit: "api";r=0;t=55`.
std::optional<int64_t> seconds_asked(const Response& response) {
  const std::string limit = response.status == 429 ? response.header("ratelimit") : "";
  std::smatch found;
  if (limit.size() < 1000 && std::regex_search(limit, found, std::regex(R"(;\s*t\s*=\s*(\d+))")) &&
      !std::regex_search(limit, std::regex(R"(;\s*r\s*=\s*[1-9])")))
    return parse_count(found.str(1));
  return parse_count(response.header("retry-after"));
}

/// Waits and returns true, unless a request that has failed `failures` times is to be given up.
/// The waits of eight tries come to 24 s, which outlasts any outage that huggingface_hub does.
bool wait_to_retry(const Response& response, int failures) {
  if (!response.transient() || failures >= (response.cause == Cause::content ? 4 : 8)) return false;
  constexpr int64_t longest = 310, worth_telling = 4;  // the hub counts over five minutes
  const int64_t asked = std::min(seconds_asked(response).value_or(-1), longest);
  // The server's seconds are rounded down, so a little is added.
  const int64_t milliseconds =
      asked >= 0 ? 1000 * asked + (asked > 0 ? 500 : 0) : std::min(125 << failures, 8000);
  if (milliseconds / 1000 >= worth_telling)
    warn(
        message("asking the hub again in ", milliseconds / 1000, " s (", response.describe(), ")"));
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  return true;
}

/// Empty unless the tag is fit to name a blob.
std::string clean_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  const bool plain = std::all_of(etag.begin(), etag.end(), [](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
           std::string_view("-_.+=:").find(c) != std::string_view::npos;
  });
  return plain && !etag.starts_with('.') && etag.size() <= 128 ? etag : "";
}

std::string sha256(const fs::path& path) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!hash || EVP_DigestInit(hash.get(), EVP_sha256()) != 1) fail("cannot start OpenSSL");
  std::ifstream stream = internal::open_file(path);
  std::string block(1 << 20, '\0');
  while (stream.read(block.data(), std::ssize(block)).gcount() > 0) {
    EVP_DigestUpdate(hash.get(), block.data(), stream.gcount());
  }
  std::array<unsigned char, 32> digest{};
  EVP_DigestFinal(hash.get(), digest.data(), nullptr);
  std::string hex;
  constexpr std::string_view digits = "0123456789abcdef";
  for (const unsigned char byte : digest) hex += {digits[byte >> 4], digits[byte & 15]};
  return hex;
}

int64_t size_on_disk(const fs::path& path) {
  return fs::exists(path) ? static_cast<int64_t>(fs::file_size(path)) : 0;
}

[[noreturn]] void throw_write_error(const fs::path& path) {
  throw fs::filesystem_error("cannot write", path, {errno, std::generic_category()});
}

}  // namespace

const char* remedy_for(const Response& answer) {
  if (answer.cause == Cause::certificate)
    return "set SSL_CERT_FILE to a file of the certificates that vouch for it";
  if (answer.status == 429) return "wait a while, or set HF_TOKEN for a higher rate limit";
  if (answer.status == 401 || answer.status == 403) return "set HF_TOKEN to one that may read it";
  return "check the connection and HF_ENDPOINT and run again, or give a model folder";
}

HubClient::HubClient(std::string model)
    : model_(std::move(model)), endpoint_(read_endpoint()), http_(endpoint_, read_token()) {}

std::string HubClient::url(const std::string& revision, const std::string& name) const {
  return message(endpoint_, '/', model_, "/resolve/", revision, '/', name);
}

RemoteFile HubClient::look_up(const std::string& revision, const std::string& name,
                              const std::string& cached_commit) {
  RemoteFile file{.name = name};
  std::string etag, redirects_etag;
  // The hub describes a file in its redirect; a mirror may do so only in the final answer.
  const auto note = [&](const Response& answer) {
    if (is_hex(answer.header("x-repo-commit"), 40)) file.commit = answer.header("x-repo-commit");
    if (etag.empty()) etag = answer.header("x-linked-etag");
    if (file.size < 0) file.size = parse_count(answer.header("x-linked-size")).value_or(-1);
  };
  const auto needs_more = [&](const Response& redirect) {
    note(redirect);
    if (!redirect.header("x-repo-commit").empty()) redirects_etag = redirect.header("etag");
    return file.commit.empty() || (file.commit != cached_commit && (etag.empty() || file.size < 0));
  };
  const auto is_described = [&] {
    return !file.commit.empty() && !(etag + redirects_etag).empty();
  };
  Request request{.url = url(revision, name),
                  .patience_seconds = patience("HF_HUB_ETAG_TIMEOUT"),
                  .follow = needs_more};
  // A mirror may be silent while it fetches the file itself, so it gets one long second chance.
  for (int failures = 1, silences = 0;; ++failures) {
    file.response = http_.send(request);
    if (file.response.cause == Cause::silence) {
      request.patience_seconds = std::max<int64_t>(request.patience_seconds, 60);
      ++silences;
    }
    if (is_described() || !cached_commit.empty() || silences == 2 ||
        !wait_to_retry(file.response, failures))
      break;
  }
  // Storage may refuse HEAD, and then what the redirect to it said has to do.
  const bool has_failed = !file.response.failure.empty() || file.response.status >= 400;
  if (has_failed && !is_described()) return file;
  if (!has_failed) note(file.response);
  if (file.response.ok()) {
    if (etag.empty()) etag = file.response.header("etag");
    if (file.size < 0 && !file.response.is_encoded())
      file.size = parse_count(file.response.header("content-length")).value_or(-1);
  }
  if (!file.commit.empty()) file.etag = clean_etag(etag.empty() ? redirects_etag : etag);
  if (!file.found()) file.response.failure = "the answer lacks a valid commit, ETag or size";
  return file;
}

/// Asks for what `partial` still lacks.
Response HubClient::append(const RemoteFile& file, const fs::path& partial,
                           const std::function<void(int64_t)>& report) {
  const std::unique_ptr<FILE, int (*)(FILE*)> stream(std::fopen(partial.c_str(), "abe"), fclose);
  if (!stream) throw_write_error(partial);
  int64_t size = size_on_disk(partial);
  bool started = false;
  const auto receive = [&](const Response& answer, std::string_view piece) {
    if (!std::exchange(started, true) && answer.status != 206) {
      fs::resize_file(partial, size = 0);  // the server ignores ranges
    }
    size += std::ssize(piece);
    if (file.size >= 0 && size > file.size) {
      fail("cannot download ", file.name, " of ", model_, ": ", endpoint_, " sends more than the ",
           file.size, " bytes it announced; try again later");
    }
    if (std::fwrite(piece.data(), 1, piece.size(), stream.get()) != piece.size()) {
      throw_write_error(partial);
    }
    report(size);
  };
  Response response{.status = 200};
  if (size < file.size || file.size < 0) {
    response = http_.send({.url = url(file.commit, file.name),
                           .patience_seconds = patience("HF_HUB_DOWNLOAD_TIMEOUT"),
                           .first_byte = size,
                           .receive = receive});
  }
  if (std::fflush(stream.get()) != 0 || (::fsync(fileno(stream.get())) != 0 && errno != EINVAL)) {
    throw_write_error(partial);
  }
  return response;
}

void HubClient::download(const RemoteFile& file, const fs::path& blob) {
  const fs::path partial = blob.string() + ".incomplete";
  const bool has_checksum = is_hex(file.etag, 64);
  fs::create_directories(blob.parent_path());
  Progress progress(file.name, file.size);
  // Only a checksum and a size can vouch for bytes from an earlier run.
  if (!has_checksum || file.size < 0) fs::remove(partial);
  int64_t furthest = size_on_disk(partial);
  for (int failures = 1;; ++failures) {
    Response response = append(file, partial, [&](int64_t bytes) { progress.update(bytes); });
    const int64_t size = size_on_disk(partial);
    if (response.ok()) {
      const bool is_whole = size == file.size || file.size < 0;
      if (is_whole && (!has_checksum || sha256(partial) == file.etag)) break;
      response.failure = is_whole ? "its SHA-256 checksum is wrong"
                                  : message("got ", size, " of ", file.size, " bytes");
      response.cause = Cause::content;
      if (size >= file.size || !has_checksum) fs::remove(partial);
    }
    if (response.is_encoded() && response.status / 100 == 2)
      fs::remove(partial);                   // it cannot resume
    if (size_on_disk(partial) > furthest) {  // a try that made progress does not count
      furthest = size;
      failures = 0;
    }
    if (!wait_to_retry(response, failures)) {
      fail("cannot download ", file.name, " of ", model_, " from ", endpoint_, ": ",
           response.describe(), "; ", remedy_for(response));
    }
  }
  fs::rename(partial, blob);
}

}  // namespace encore::io::detail
