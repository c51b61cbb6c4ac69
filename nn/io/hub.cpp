#include <algorithm>
#include <array>
#include <set>

#include <encore/core/error.h>
#include <encore/nn/io/hub.h>
#include <encore/nn/io/internal/environment.h>
#include <encore/nn/io/internal/hub_cache.h>
#include <encore/nn/io/internal/hub_client.h>
#include <encore/nn/io/internal/settings.h>

namespace encore::io {
namespace {

namespace fs = std::filesystem;
using detail::HubCache;
using detail::HubClient;
using detail::RemoteFile;

constexpr const char* config_file = "config.json";
constexpr const char* weights_file = "model.safetensors";
constexpr const char* index_file = "model.safetensors.index.json";
constexpr std::array optional_files = {"preprocessor_config.json",
                                       "processor_config.json",
                                       "generation_config.json",
                                       "tokenizer_config.json",
                                       "special_tokens_map.json",
                                       "added_tokens.json",
                                       "tokenizer.json",
                                       "vocab.json",
                                       "vocab.txt",
                                       "merges.txt",
                                       "spiece.model",
                                       "spm.model",
                                       "sentencepiece.bpe.model"};

/// Such a name means the same in a URL as on disk, and stays inside its folder.
bool is_plain_name(std::string_view name) {
  constexpr std::string_view allowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
  return !name.empty() && name.find_first_not_of(allowed) == std::string_view::npos &&
         !name.starts_with('.') && name.find("..") == std::string_view::npos;
}

std::set<std::string> shard_names(const fs::path& snapshot) {
  const detail::Settings index(snapshot, index_file);
  std::set<std::string> names;
  for (const detail::Json& name : index.get("weight_map", detail::Json::object())) {
    if (!name.is_string() || !is_plain_name(name.get<std::string>())) {
      fail(index.source, ": the shard ", name.dump(), " is not a plain file name in the model's ",
           "folder; do not use this model");
    }
    names.insert(name.get<std::string>());
  }
  if (names.empty()) fail(index.source, " has no weight_map: the model must be saved again");
  return names;
}

/// Python fetches only the optional files that its caller needs, so a snapshot that it made may
/// say nothing of the others.
bool is_usable(const HubCache& cache, const std::string& commit) {
  const auto has = [&](const std::string& file) { return cache.has(commit, file); };
  if (commit.empty() || !has(config_file)) return false;
  const auto known = [&](const char* file) { return cache.knows(commit, file); };
  if (cache.unfinished(commit) && !std::ranges::all_of(optional_files, known)) return false;
  if (has(weights_file)) return true;
  return has(index_file) && std::ranges::all_of(shard_names(cache.snapshot(commit)), has);
}

/// A usable snapshot that could not be checked against the hub.
fs::path cached_snapshot(const std::string& model, const HubCache& cache,
                         const std::string& commit) {
  if (!cache.knows(commit, "preprocessor_config.json") &&
      !cache.knows(commit, "tokenizer_config.json")) {
    warn(message("the cache has no processor or tokenizer settings for ", model,
                 ", so defaults apply; ", "run once online to fetch them"));
  }
  return cache.snapshot(commit);
}

[[noreturn]] void fail_to_reach(const std::string& model, const HubClient& hub,
                                const RemoteFile& file) {
  const detail::Response& answer = file.response;
  const std::string code = answer.header("x-error-code");
  if (code == "GatedRepo") {
    fail(model, " is gated: ask for access at ", hub.endpoint(), '/', model, ", then set HF_TOKEN");
  }
  if (answer.transient() || file.name != config_file) {
    fail(model, " is not a local path, and its ", file.name, " cannot be fetched from ",
         hub.endpoint(), ": ", answer.describe(),
         answer.status == 429 ? "; wait a while, or set HF_TOKEN for a higher rate limit"
                              : "; check the connection and HF_ENDPOINT, or give a model folder");
  }
  if (code == "EntryNotFound") {
    fail(model, " on the hub has no ", config_file, ": pick a model saved by transformers");
  }
  fail(model, " is neither a local path nor a model on ", hub.endpoint(), " (", answer.describe(),
       "): check the spelling; a private model needs a valid HF_TOKEN");
}

/// Fills in the snapshot of one commit, asking only for what the cache does not know.
class SnapshotFetch {
 public:
  SnapshotFetch(const std::string& model, const HubCache& cache, HubClient& hub, RemoteFile config)
      : model_(model), cache_(cache), hub_(hub), config_(std::move(config)) {}

  void run() {
    fetch(config_file);
    for (const char* name : optional_files) fetch(name);
    // The weights come last, so a snapshot that has them has the rest.
    if (!fetch(weights_file)) fetch_shards();
    if (changed_) cache_.set_unfinished(config_.commit, false);
    cache_.set_main_commit(config_.commit);
  }

 private:
  /// Returns false if the model has no such file.
  bool fetch(const std::string& name) {
    const std::string& commit = config_.commit;
    if (cache_.has(commit, name)) return true;
    if (name != config_file && cache_.lacks(commit, name)) return false;
    if (!changed_) cache_.set_unfinished(commit, changed_ = true);
    const RemoteFile file = name == config_file ? config_ : hub_.look_up(commit, name);
    if (!file.found()) {
      const std::string code = file.response.header("x-error-code");
      if (file.response.status != 404 || !(code.empty() || code == "EntryNotFound")) {
        fail_to_reach(model_, hub_, file);
      }
      cache_.set_lacks(commit, name);
      return false;
    }
    const detail::FileLock lock(cache_.lock(file.etag));
    if (cache_.has(commit, name)) return true;
    if (!fs::exists(cache_.blob(file.etag))) hub_.download(file, cache_.blob(file.etag));
    cache_.add(commit, name, file.etag);
    return true;
  }

  void fetch_shards() {
    if (!fetch(index_file)) {
      const bool pickled = hub_.look_up(config_.commit, "pytorch_model.bin").found();
      fail(model_, " has no ", weights_file,
           pickled ? ", only pytorch_model.bin, which is not supported" : "",
           ": load it with transformers, call save_pretrained, and give that folder");
    }
    for (const std::string& name : shard_names(cache_.snapshot(config_.commit))) {
      if (!fetch(name)) fail(model_, " lacks ", name, ", which its index lists: tell its owner");
    }
  }

  const std::string& model_;
  const HubCache& cache_;
  HubClient& hub_;
  RemoteFile config_;
  bool changed_ = false;
};

fs::path fetch_model(const std::string& model, const HubCache& cache) {
  const std::string cached = cache.main_commit();
  const bool usable = is_usable(cache, cached);
  if (detail::environment_flag("HF_HUB_OFFLINE") ||
      detail::environment_flag("TRANSFORMERS_OFFLINE")) {
    if (usable) return cached_snapshot(model, cache, cached);
    fail(model, " is neither a local path nor a complete model in ", cache.folder().string(),
         ", and offline mode is on: check the spelling, or unset HF_HUB_OFFLINE and ",
         "TRANSFORMERS_OFFLINE to download it");
  }
  HubClient hub(model);
  const RemoteFile config = hub.look_up("main", config_file, usable ? cached : "");
  const bool answered = config.found() || (usable && config.commit == cached);
  try {
    if (!answered) fail_to_reach(model, hub, config);
    SnapshotFetch(model, cache, hub, config).run();
    return cache.snapshot(config.commit);
  } catch (const std::runtime_error& error) {
    if (!usable || !is_usable(cache, cached)) throw;
    warn(message("using the cached copy of ", model, ", which could not be updated: ",
                 answered ? error.what() : config.response.describe()));
    return cached_snapshot(model, cache, cached);
  }
}

}  // namespace

bool is_hub_name(std::string_view text) {
  const auto is_part = [](std::string_view part) {
    return is_plain_name(part) && part.size() <= 96 && !part.starts_with('-') &&
           !part.ends_with('-') && !part.ends_with('.') && part.find("--") == std::string::npos;
  };
  const size_t slash = text.find('/');
  return is_part(text.substr(0, slash)) && !text.ends_with(".git") &&
         (slash == std::string_view::npos || is_part(text.substr(slash + 1)));
}

fs::path resolve_model(const std::string& path_or_name) {
  std::error_code ignored;
  if (fs::exists(path_or_name, ignored)) return path_or_name;
  if (!is_hub_name(path_or_name)) {
    fail('"', path_or_name, "\" is neither a local path nor the name of a hub model: give a model ",
         "folder, or a name such as facebook/wav2vec2-base-960h");
  }
  const HubCache cache(path_or_name);
  try {
    return fetch_model(path_or_name, cache);
  } catch (const fs::filesystem_error& error) {
    fail("cannot keep ", path_or_name, " in the cache: ", error.path1().string(), ": ",
         error.code().message(), "; free some space, or set HF_HOME to a writable folder");
  }
}

}  // namespace encore::io
