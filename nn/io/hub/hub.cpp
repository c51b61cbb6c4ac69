#include <algorithm>
#include <set>

#include <encore/core/error.h>
#include <encore/nn/internal/bad_downloads.h>
#include <encore/nn/internal/file_lock.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/io/hub/hub.h>
#include <encore/nn/io/hub/internal/base_model.h>
#include <encore/nn/io/hub/internal/hub_cache.h>
#include <encore/nn/io/hub/internal/hub_client.h>
#include <encore/nn/io/internal/environment.h>
#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/weights/internal/model_folder.h>
#include <encore/nn/weights/internal/weight_files.h>

namespace encore::io {
namespace {

namespace fs = std::filesystem;
using detail::HubCache;
using detail::HubClient;
using detail::RemoteFile;

constexpr const char* config_file = "config.json";
using detail::is_plain_name;
using internal::adapter_config_file;

std::vector<const char*> optional_files() {
  namespace groups = detail::file_groups;
  std::vector<const char*> names;
  for (const auto group : std::initializer_list<std::span<const char* const>>{
           groups::processor, groups::generation, groups::tokenizer, groups::sentence})
    names.insert(names.end(), group.begin(), group.end());
  return names;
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
bool has_model_folder(const HubCache& cache, const std::string& commit, bool with_weights) {
  const auto has = [&](const std::string& file) { return cache.has(commit, file); };
  const auto known = [&](const char* file) { return cache.knows(commit, file); };
  if (cache.unfinished(commit) && !std::ranges::all_of(optional_files(), known)) return false;
  if (has(adapter_config_file) && std::ranges::any_of(internal::adapter_weight_names, has))
    return true;
  if (!has(config_file) || !with_weights) return has(config_file);
  for (const auto& [whole, index] : internal::weight_names) {
    if (has(whole)) return true;
    if (has(index)) return std::ranges::all_of(shard_names(cache.snapshot(commit), index), has);
  }
  return false;
}

bool is_usable(const std::string& model, const HubCache& cache, const std::string& commit,
               bool with_weights) {
  return !commit.empty() &&
         (has_model_folder(cache, commit, with_weights) || cache.has(commit, archive_name(model)));
}

/// The model in a usable snapshot.
fs::path model_in(const std::string& model, const HubCache& cache, const std::string& commit) {
  const bool is_archive =
      cache.has(commit, archive_name(model)) && !has_model_folder(cache, commit, true);
  return is_archive ? cache.snapshot(commit) / archive_name(model) : cache.snapshot(commit);
}

/// The same where the snapshot could not be checked against the hub.
fs::path cached_model(const std::string& model, const HubCache& cache, const std::string& commit) {
  if (!cache.has(commit, config_file)) return model_in(model, cache, commit);
  if (!cache.knows(commit, "preprocessor_config.json") &&
      !cache.knows(commit, "tokenizer_config.json")) {
    warn(message("the cache has no processor or tokenizer settings for ", model,
                 ", so defaults apply; ", "run once online to fetch them"));
  }
  return model_in(model, cache, commit);
}

[[noreturn]] void fail_to_reach(const std::string& model, const HubClient& hub,
                                const RemoteFile& file) {
  const detail::Response& answer = file.response;
  const std::string code = answer.header("x-error-code");
  if (code == "GatedRepo") {
    fail(model, " is gated: ask for access at ", hub.endpoint(), '/', model, ", then set HF_TOKEN");
  }
  const bool may_not_exist =
      answer.failure.empty() && (answer.status == 401 || answer.status == 404) &&
      answer.header("x-error-message") != "Invalid credentials in Authorization header";
  if (!may_not_exist || file.name != config_file) {
    fail(model, " is not a local path, and its ", file.name, " cannot be fetched from ",
         hub.endpoint(), ": ", answer.describe(), "; ", detail::remedy_for(answer));
  }
  if (code == "EntryNotFound") {
    fail(model, " on the hub has no ", config_file, " or ", archive_name(model),
         ": pick a model saved by transformers, PEFT or NeMo");
  }
  fail(model, " is neither a local path nor a model on ", hub.endpoint(), " (", answer.describe(),
       "): check the spelling; a private model needs a valid HF_TOKEN");
}

/// Fills in the snapshot of one commit, asking only for what the cache does not know.
class SnapshotFetch {
 public:
  /// `first` is the model's configuration or, if it has none, its archive or its adapter's.
  SnapshotFetch(const std::string& model, const HubCache& cache, HubClient& hub, RemoteFile first)
      : model_(model), cache_(cache), hub_(hub), first_(std::move(first)) {}

  /// Returns the model's folder or archive.
  fs::path run(const ResolveOptions& options) {
    const bool is_folder = first_.name != archive_name(model_);
    const fs::path snapshot = cache_.snapshot(first_.commit);
    fetch(first_.name);
    if (is_folder) {
      for (const char* name : optional_files()) fetch(name);
      for (const std::string& name : detail::sentence_files(snapshot)) fetch(name);
      // Last, so a snapshot that has them has the rest.
      if (first_.name == adapter_config_file) {
        fetch_adapter();
      } else if (options.weights) {
        if (options.check && !has_model_folder(cache_, first_.commit, true))
          options.check(snapshot);
        fetch_weights();
        fetch(adapter_config_file);  // so that loading can warn of an adapter beside the weights
      }
    }
    if (changed_) {
      cache_.set_unfinished(first_.commit, false);
      cache_.tag();
    }
    // A commit without its weights must not hide an older one that has them.
    if (is_usable(model_, cache_, first_.commit, true) ||
        !is_usable(model_, cache_, cache_.main_commit(), true))
      cache_.set_main_commit(first_.commit);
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
    const internal::FileLock lock(cache_.lock(file.etag), [&] {
      warn(message("waiting for another download, which holds ", cache_.lock(file.etag).string()));
    });
    if (cache_.has(commit, name)) return true;
    const bool is_new = !fs::exists(cache_.blob(file.etag));
    if (is_new) hub_.download(file, cache_.blob(file.etag));
    cache_.add(commit, name, file.etag, is_new);
    return true;
  }

  void fetch_adapter() {
    internal::AdapterFolder(cache_.snapshot(first_.commit)).base_name();  // for their checks
    fetch(internal::adapted_config_file);
    if (std::ranges::none_of(internal::adapter_weight_names,
                             [&](auto name) { return fetch(name); }))
      fail(model_, " has no ", internal::adapter_weight_names[0], ": tell its owner");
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
    if (fetch(adapter_config_file)) return fetch_adapter();
    fail(model_, " has no model.safetensors or pytorch_model.bin: load it with transformers, ",
         "call save_pretrained, and give that folder");
  }

  const std::string& model_;
  const HubCache& cache_;
  HubClient& hub_;
  RemoteFile first_;
  bool changed_ = false;
};

/// The answer about the configuration, unless the model lacks one and may be an archive or an
/// adapter.
RemoteFile look_up_first(const std::string& model, HubClient& hub, const std::string& cached) {
  RemoteFile config = hub.look_up("main", config_file, cached);
  if (!is_absent(config)) return config;
  for (const std::string& name : {archive_name(model), std::string(adapter_config_file)}) {
    if (RemoteFile other = hub.look_up("main", name, cached); !is_absent(other)) return other;
  }
  return config;
}

fs::path fetch_model(const std::string& model, const HubCache& cache, const ResolveOptions& options,
                     detail::Refresh refresh) {
  const std::string cached = cache.main_commit();
  const bool usable = is_usable(model, cache, cached, options.weights);
  if (usable && refresh == detail::Refresh::no) return model_in(model, cache, cached);
  if (detail::environment_flag(detail::environment("HF_HUB_OFFLINE").empty()
                                   ? "TRANSFORMERS_OFFLINE"
                                   : "HF_HUB_OFFLINE")) {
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
    return SnapshotFetch(model, cache, hub, first).run(options);
  } catch (const std::runtime_error& error) {
    if (!usable || !is_usable(model, cache, cached, options.weights)) throw;
    warn(message("using the cached copy of ", model, ", which could not be updated: ",
                 answered ? error.what() : first.response.describe()));
    return cached_model(model, cache, cached);
  }
}

fs::path find_model(const std::string& path_or_name, const ResolveOptions& options,
                    detail::Refresh refresh) {
  std::error_code ignored;
  internal::check_link(path_or_name);
  if (fs::exists(path_or_name, ignored)) return internal::model_at(path_or_name);
  if (!is_hub_name(path_or_name)) {
    fail('"', path_or_name, "\" is neither a local path nor the name of a hub model: give a model ",
         "folder, or a name such as facebook/wav2vec2-base-960h");
  }
  const HubCache cache(path_or_name);
  try {
    return fetch_model(path_or_name, cache, options, refresh);
  } catch (const fs::filesystem_error& error) {
    fail("cannot keep ", path_or_name, " in the cache: ", error.path1().string(), ": ",
         error.code().message(), "; free some space, or set HF_HOME to a writable folder");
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
  return resolve_model_with(path_or_name, {});
}

fs::path resolve_model_with(const std::string& path_or_name, const ResolveOptions& options) {
  fs::path path = find_model(path_or_name, options, detail::Refresh::yes);
  if (!internal::is_adapter_folder(path)) return path;
  const internal::AdapterFolder adapter(path);
  ResolveOptions for_base{.weights = options.weights};
  if (options.check) for_base.check = [&](const fs::path&) { options.check(path); };
  detail::base_of(adapter, for_base, detail::Refresh::yes);
  return path;
}

bool detail::is_plain_name(std::string_view name) {
  constexpr std::string_view allowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
  return !name.empty() && name.find_first_not_of(allowed) == std::string_view::npos &&
         !name.starts_with('.') && name.find("..") == std::string_view::npos;
}

fs::path detail::base_of(const internal::AdapterFolder& adapter, const ResolveOptions& options,
                         Refresh refresh) {
  const std::string name = adapter.base_name();
  const std::string subject =
      message(adapter.folder().string(), " adapts ", internal::printable(name));
  constexpr const char* remedy = "set base_model_name_or_path in its adapter_config.json to ";
  const std::optional<fs::path> local = adapter.local_base();
  if (!local && !is_hub_name(name))
    fail(subject, ", which is not there: ", remedy, "where it is now");
  fs::path base = local ? internal::model_at(*local) : find_model(name, options, refresh);
  if (internal::is_adapter_folder(base))
    fail(subject, ", which is an adapter too: merge that first");
  const std::string revision = adapter.base_revision();
  if (!local && !revision.empty() && revision != "main" &&
      !base.filename().string().starts_with(revision)) {
    fail(subject, " at revision ", internal::printable(revision), ", but only the main branch is ",
         "fetched: download that revision, and ", remedy, "its folder");
  }
  return base;
}

}  // namespace encore::io
