#include <algorithm>
#include <array>
#include <set>

#include <encore/core/error.h>
#include <encore/nn/internal/bad_downloads.h>
#include <encore/nn/io/hub/hub.h>
#include <encore/nn/io/hub/internal/hub_cache.h>
#include <encore/nn/io/hub/internal/hub_client.h>
#include <encore/nn/io/internal/environment.h>
#include <encore/nn/weights/internal/model_folder.h>
#include <encore/nn/weights/internal/weight_files.h>

namespace encore::io {
namespace {

namespace fs = std::filesystem;
using detail::HubCache;
using detail::HubClient;
using detail::RemoteFile;

constexpr const char* config_file = "config.json";
constexpr std::array optional_files = {"preprocessor_config.json",
                                       "processor_config.json",
                                       "generation_config.json",
                                       "tokenizer_config.json",
                                       "special_tokens_map.json",
                                       "added_tokens.json",
                                       "tokenizer.json",
                                       "tokenizer.model",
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

std::set<std::string> shard_names(const fs::path& snapshot, const char* index_file) {
  return internal::shard_names(snapshot / index_file, is_plain_name);
}

/// The file that is the whole model in a repository of NeMo's.
std::string archive_name(const std::string& model) {
  return fs::path(model).filename().string() + ".nemo";
}

/// Whether the hub said that the model exists but lacks this file.
bool is_absent(const RemoteFile& file) {
  const std::string code = file.response.header("x-error-code");
  return file.response.status == 404 && (code.empty() || code == "EntryNotFound");
}

/// Python fetches only the optional files that its caller needs, so a snapshot that it made may
/// say nothing of the others.
bool has_model_folder(const HubCache& cache, const std::string& commit) {
  const auto has = [&](const std::string& file) { return cache.has(commit, file); };
  if (!has(config_file)) return false;
  const auto known = [&](const char* file) { return cache.knows(commit, file); };
  if (cache.unfinished(commit) && !std::ranges::all_of(optional_files, known)) return false;
  for (const auto& [whole, index] : internal::weight_names) {
    if (has(whole)) return true;
    if (has(index)) return std::ranges::all_of(shard_names(cache.snapshot(commit), index), has);
  }
  return false;
}

bool is_usable(const std::string& model, const HubCache& cache, const std::string& commit) {
  return !commit.empty() &&
         (has_model_folder(cache, commit) || cache.has(commit, archive_name(model)));
}

/// The model in a usable snapshot that could not be checked against the hub.
fs::path cached_model(const std::string& model, const HubCache& cache, const std::string& commit) {
  if (!has_model_folder(cache, commit)) return cache.snapshot(commit) / archive_name(model);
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
         hub.endpoint(), ": ", answer.describe(), "; ", detail::remedy_for(answer));
  }
  if (code == "EntryNotFound") {
    fail(model, " on the hub has no ", config_file, " or ", archive_name(model),
         ": pick a model saved by transformers or NeMo");
  }
  fail(model, " is neither a local path nor a model on ", hub.endpoint(), " (", answer.describe(),
       "): check the spelling; a private model needs a valid HF_TOKEN");
}

/// Fills in the snapshot of one commit, asking only for what the cache does not know.
class SnapshotFetch {
 public:
  /// `first` is the model's configuration, or its archive if it has none.
  SnapshotFetch(const std::string& model, const HubCache& cache, HubClient& hub, RemoteFile first)
      : model_(model), cache_(cache), hub_(hub), first_(std::move(first)) {}

  /// Returns the model's folder or archive.
  fs::path run() {
    const bool is_folder = first_.name == config_file;
    fetch(first_.name);
    if (is_folder) {
      for (const char* name : optional_files) fetch(name);
      fetch_weights();  // last, so a snapshot that has them has the rest
    }
    if (changed_) cache_.set_unfinished(first_.commit, false);
    cache_.set_main_commit(first_.commit);
    const fs::path snapshot = cache_.snapshot(first_.commit);
    return is_folder ? snapshot : snapshot / first_.name;
  }

 private:
  /// Returns false if the model has no such file.
  bool fetch(const std::string& name) {
    const std::string& commit = first_.commit;
    const bool is_first = name == first_.name;
    if (cache_.has(commit, name)) return true;
    if (!is_first && cache_.lacks(commit, name)) return false;
    if (!changed_) cache_.set_unfinished(commit, changed_ = true);
    const RemoteFile file = is_first && first_.found() ? first_ : hub_.look_up(commit, name);
    if (!file.found()) {
      if (is_first || !is_absent(file)) fail_to_reach(model_, hub_, file);
      cache_.set_lacks(commit, name);
      return false;
    }
    const detail::FileLock lock(cache_.lock(file.etag));
    if (cache_.has(commit, name)) return true;
    if (!fs::exists(cache_.blob(file.etag))) hub_.download(file, cache_.blob(file.etag));
    cache_.add(commit, name, file.etag);
    return true;
  }

  void fetch_weights() {
    for (const auto& [whole, index] : internal::weight_names) {
      if (fetch(whole)) return;
      if (!fetch(index)) continue;
      for (const std::string& name : shard_names(cache_.snapshot(first_.commit), index)) {
        if (!fetch(name)) fail(model_, " lacks ", name, ", which its index lists: tell its owner");
      }
      return;
    }
    fail(model_, " has no model.safetensors or pytorch_model.bin: load it with transformers, ",
         "call save_pretrained, and give that folder");
  }

  const std::string& model_;
  const HubCache& cache_;
  HubClient& hub_;
  RemoteFile first_;
  bool changed_ = false;
};

/// The answer about the configuration, unless the model lacks one and may have an archive.
RemoteFile look_up_first(const std::string& model, HubClient& hub, const std::string& cached) {
  RemoteFile config = hub.look_up("main", config_file, cached);
  if (!is_absent(config)) return config;
  RemoteFile archive = hub.look_up("main", archive_name(model), cached);
  return is_absent(archive) ? config : archive;
}

fs::path fetch_model(const std::string& model, const HubCache& cache) {
  const std::string cached = cache.main_commit();
  const bool usable = is_usable(model, cache, cached);
  if (detail::environment_flag("HF_HUB_OFFLINE") ||
      detail::environment_flag("TRANSFORMERS_OFFLINE")) {
    if (usable) return cached_model(model, cache, cached);
    fail(model, " is neither a local path nor a complete model in ", cache.folder().string(),
         ", and offline mode is on: check the spelling, or unset HF_HUB_OFFLINE and ",
         "TRANSFORMERS_OFFLINE to download it");
  }
  HubClient hub(model);
  const RemoteFile first = look_up_first(model, hub, usable ? cached : "");
  const bool answered = first.found() || (usable && first.commit == cached);
  try {
    if (!answered) fail_to_reach(model, hub, first);
    return SnapshotFetch(model, cache, hub, first).run();
  } catch (const std::runtime_error& error) {
    if (!usable || !is_usable(model, cache, cached)) throw;
    warn(message("using the cached copy of ", model, ", which could not be updated: ",
                 answered ? error.what() : first.response.describe()));
    return cached_model(model, cache, cached);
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
  internal::check_link(path_or_name);
  if (fs::exists(path_or_name, ignored)) return internal::model_at(path_or_name);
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
