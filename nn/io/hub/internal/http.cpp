#include <algorithm>
#include <array>
#include <exception>

#include <curl/curl.h>
#include <encore/core/error.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/internal/limits.h>
#include <encore/nn/io/hub/internal/http.h>
#include <encore/nn/io/internal/environment.h>
#include <encore/nn/io/internal/text.h>

namespace encore::io::detail {
namespace {

namespace limits = internal::limits;

/// What libcurl's callbacks work on. An exception must not unwind through libcurl.
struct Transfer {
  CURL* curl;
  const Request& request;
  Response response;
  std::exception_ptr exception;
  int64_t overhead = 0;

  /// Counts bytes that are not the file's. Returns 0, which stops libcurl, if they have no end.
  size_t pass_over(size_t count) {
    overhead += static_cast<int64_t>(count);
    return overhead > limits::http_overhead_bytes ? 0 : count;
  }
};

size_t on_header(char* data, size_t /*size*/, size_t count, Transfer* transfer) {
  const std::string_view line(data, count);
  if (line.starts_with("HTTP/")) {
    transfer->response.headers.clear();  // a proxy's answer may have come first
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    transfer->response.headers[fold_case(line.substr(0, colon))] = strip(line.substr(colon + 1));
  }
  return transfer->pass_over(count);
}

size_t on_body(char* data, size_t /*size*/, size_t count, Transfer* transfer) {
  try {
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &transfer->response.status);
    if (!transfer->response.ok()) return transfer->pass_over(count);
    transfer->request.receive(transfer->response, {data, count});
    return count;
  } catch (...) {
    transfer->exception = std::current_exception();
    return 0;
  }
}

CURL* new_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) fail("cannot start libcurl");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "encore");
  // With this set, libcurl also decodes a body that the server compresses all the same.
  curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  const std::string bundle = environment(
      "SSL_CERT_FILE", environment("REQUESTS_CA_BUNDLE", environment("CURL_CA_BUNDLE")));
  if (!bundle.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  const std::string folder = environment("SSL_CERT_DIR");
  if (!folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, folder.c_str());
  return curl;
}

/// libcurl reads every other proxy variable in both cases. It leaves this one out because a CGI
/// program's client can set it.
std::string upper_case_proxy(const std::string& url) {
  const bool applies = url.starts_with("http://") && environment("http_proxy").empty() &&
                       environment("REQUEST_METHOD").empty();
  return applies ? environment("HTTP_PROXY") : "";
}

Response::Cause cause_of(CURLcode code) {
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
    return Response::Cause::certificate;
  return code == CURLE_OPERATION_TIMEDOUT ? Response::Cause::silence : Response::Cause::connection;
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string() : found->second;
}

bool Response::is_encoded() const {
  const std::string encoding = fold_case(header("content-encoding"));
  return !encoding.empty() && encoding != "identity";
}

std::string Response::describe() const {
  if (!failure.empty()) return failure;
  const std::string reason = internal::printable(header("x-error-message"));
  return message("HTTP status ", status, reason.empty() ? "" : ": ", reason);
}

// With its closing slash, the origin is a prefix only of URLs on the same host and port.
HttpClient::HttpClient(const std::string& trusted_url, std::string token)
    : curl_(new_handle(), curl_easy_cleanup),
      origin_(trusted_url.substr(0, trusted_url.find('/', trusted_url.find("//") + 2)) + '/'),
      token_(origin_.find('@') == std::string::npos ? std::move(token) : "") {}

Response HttpClient::send(Request request) {
  for (int hop = 0; hop <= limits::redirects; ++hop) {
    Response response = exchange(request);
    const char* location = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &location);
    if (!response.failure.empty() || location == nullptr || !request.follow(response)) {
      return response;
    }
    const std::string next = location;
    if (!next.starts_with("https://") &&
        !(next.starts_with("http://") && request.url.starts_with("http://"))) {
      return {.failure = "the server redirects to an address that is not HTTPS",
              .cause = Response::Cause::content};
    }
    request.url = next;
  }
  return {.failure = "too many redirects", .cause = Response::Cause::content};
}

Response HttpClient::exchange(const Request& request) {
  CURL* curl = curl_.get();
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Accept: */*"), curl_slist_free_all);
  if (!token_.empty() && request.url.starts_with(origin_)) {
    curl_slist_append(headers.get(), ("Authorization: Bearer " + token_).c_str());
  }
  if (request.first_byte > 0) {
    curl_slist_append(headers.get(), message("Range: bytes=", request.first_byte, "-").c_str());
  }
  const std::string proxy = upper_case_proxy(request.url);
  curl_easy_setopt(curl, CURLOPT_PROXY, proxy.empty() ? nullptr : proxy.c_str());
  Transfer transfer{curl, request};
  std::array<char, CURL_ERROR_SIZE> reason{};
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, request.receive ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason.data());
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, std::max<long>(request.patience_seconds, 10));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, static_cast<long>(request.patience_seconds));
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  if (transfer.exception) std::rethrow_exception(transfer.exception);
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  if (transfer.overhead > limits::http_overhead_bytes) {
    transfer.response.failure =
        message("an answer with ", transfer.response.describe(), " runs on for over ",
                limits::http_overhead_bytes, " bytes");
    transfer.response.cause = Response::Cause::content;
  } else if (code != CURLE_OK) {
    transfer.response.failure = reason[0] != '\0' ? reason.data() : curl_easy_strerror(code);
    transfer.response.cause = cause_of(code);
  }
  return transfer.response;
}

}  // namespace encore::io::detail
