#pragma once

#include <filesystem>
#include <string>

#include <encore/nn/io/hub/internal/http.h>

namespace encore::io::detail {

/// What the hub says of a file. `commit` and `etag` are safe to use as file names.
struct RemoteFile {
  std::string name, commit, etag;
  int64_t size = -1;  ///< negative if the server does not say
  Response response;  ///< the last answer, which explains a file that was not found

  bool found() const { return !etag.empty(); }
};

/// What the user can do about a failed request for a model that exists.
const char* remedy_for(const Response& answer);

/// Talks to `HF_ENDPOINT` about one model.
class HubClient {
 public:
  explicit HubClient(std::string model);

  const std::string& endpoint() const { return endpoint_; }
  /// Failures that may pass are tried again, unless the caller has `cached_commit` to fall back on.
  /// If the revision turns out to be that commit, the result may hold nothing else.
  RemoteFile look_up(const std::string& revision, const std::string& name,
                     const std::string& cached_commit = "");
  /// Makes `blob` appear only once it is whole and verified. The caller holds its lock.
  void download(const RemoteFile& file, const std::filesystem::path& blob);

 private:
  std::string url(const std::string& revision, const std::string& name) const;
  Response append(const RemoteFile& file, const std::filesystem::path& partial,
                  const std::function<void(int64_t)>& report);

  std::string model_, endpoint_;
  HttpClient http_;
};

}  // namespace encore::io::detail
