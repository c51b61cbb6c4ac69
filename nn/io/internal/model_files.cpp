#include <algorithm>
#include <ostream>
#include <utility>

#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/internal/limits.h>
#include <encore/nn/io/hub/internal/base_model.h>
#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/io/nemo/internal/nemo_file.h>
#include <encore/nn/models/internal/families.h>
#include <encore/nn/weights/internal/model_folder.h>
#include <encore/nn/weights/internal/weight_source.h>

namespace encore::io::detail {

namespace fs = std::filesystem;
using nn::Head;

Files read_files(const fs::path& folder, const std::vector<std::string>& names) {
  Files files;
  for (const std::string& name : names) {
    if (internal::is_there(folder / name)) files[name] = internal::read_model_file(folder / name);
  }
  return files;
}

void write_files(const Files& files, const fs::path& folder) {
  for (const auto& file : files) {
    internal::make_folder((folder / file.first).parent_path());
    internal::write_file(folder / file.first, [&](std::ostream& stream) { stream << file.second; });
  }
}

std::vector<std::string> sentence_files(const fs::path& folder) {
  const fs::path list = folder / file_groups::sentence[0];
  if (!internal::is_there(list)) return {};
  std::vector<std::string> names{"config_sentence_transformers.json"};
  names.insert(names.end(), std::begin(sentence_encoder_files), std::end(sentence_encoder_files));
  const internal::Json modules = internal::parse_json(internal::read_model_file(list), list);
  for (const internal::Json& module : modules) {
    const internal::Json path = module.is_object() ? module.value("path", internal::Json()) : "";
    if (path.is_string() && is_plain_name(path.get<std::string>()) &&
        std::ssize(names) < internal::limits::tokenizer_steps)
      names.push_back(path.get<std::string>() + "/config.json");
  }
  return names;
}

ModelFiles::ModelFiles(fs::path path) : path_(std::move(path)), base_(path_) {
  if (internal::is_adapter_folder(path_))
    base_ = base_of(adapter_.emplace(path_), {.weights = false}, Refresh::no);
}

const fs::path& ModelFiles::with(std::span<const char* const> group) const {
  const auto is_own = [&](const char* name) { return internal::is_there(path_ / name); };
  return std::ranges::any_of(group, is_own) ? path_ : base_;
}

const NemoFile& ModelFiles::nemo() const {
  if (!nemo_) nemo_ = std::make_shared<const NemoFile>(base_);
  return *nemo_;
}

nn::Config ModelFiles::config(const std::vector<std::string>& overrides) const {
  nn::Config config =
      is_nemo(base_) ? nemo().model_config() : nn::Config::read(base_ / "config.json");
  if (adapter_) config = adapter_->model_config(config);
  for (const std::string& assignment : overrides) config = config.with(assignment);
  return config;
}

bool ModelFiles::has_trained_head(const nn::Config& config, Head head) const {
  if (is_nemo(base_)) return head == Head::ctc;
  const Head named = internal::named_head(config);
  if (!internal::has_weights(base_)) return named == head;
  // These two give their weights the same names.
  const auto has_classes = [](Head one) {
    return one == Head::classification || one == Head::token_classification;
  };
  if (named != head && has_classes(named) && has_classes(head)) return false;
  internal::StoredTensors stored = internal::open_weights(base_);
  if (adapter_) stored.merge(adapter_->whole_tensors());
  const internal::Family family = internal::family_of(config);
  // The overrides may be for another head, so none has to be read here.
  nn::Config fitted = nn::Config::parse(config.to_json(), path_ / "config.json");
  if (head == Head::masked_lm && family.fit_to_weights != nullptr)
    fitted = family.fit_to_weights(fitted, head, stored);
  // A norm's weight may have its older name.
  const auto is_lacking = [&](const nn::NamedTensor& entry) {
    return family.in_head(head, entry.name) && entry.name.ends_with(".weight") &&
           entry.tensor.rank() > 1 && !stored.contains(entry.name);
  };
  return std::ranges::none_of(
      internal::outline_of(fitted, {.head = head}, path_.string())->named_parameters(), is_lacking);
}

std::unique_ptr<nn::Model> ModelFiles::load(const nn::LoadOptions& options) const {
  const fs::path base =
      adapter_ ? base_of(*adapter_, {.weights = options.device != meta()}, Refresh::no) : base_;
  if (is_nemo(base)) return nemo().model(options, adapter());
  internal::check_model_folder(base);
  return internal::load_folder(base, options, adapter());
}

}  // namespace encore::io::detail
