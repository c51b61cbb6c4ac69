#include <algorithm>
#include <ostream>
#include <set>

#include <encore/core/internal/size_overflow.h>
#include <encore/core/memory.h>
#include <encore/core/random.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/lora.h>
#include <encore/nn/models/internal/adapter_folder.h>
#include <encore/nn/models/internal/families.h>
#include <encore/nn/models/load.h>
#include <encore/nn/weights/internal/model_folder.h>
#include <encore/nn/weights/internal/safetensors_writer.h>
#include <encore/nn/weights/internal/weight_source.h>

namespace encore::nn {
namespace {

using namespace internal;

/// Keys that transformers obeys in any family's config.
void refuse_common_settings(const Config& config) {
  if (config.has("quantization_config"))
    config.reject("quantization_config", "quantized models are not implemented");
  for (const auto& [key, reason] :
       {std::pair("pruned_heads", "pruned attention heads are not implemented"),
        {"per_layer_config", "layers with settings of their own are not implemented"},
        {"configuration_files",
         "only config.json is read: put the newest of those in its place"}}) {
    if (config.has(key) && !parse_json(config.to_json(), "the config").at(key).empty())
      config.reject(key, reason);
  }
  const auto [whole, index] = weight_names[0];
  if (const std::string file = config.text("transformers_weights", whole);
      file != whole && file != index) {
    config.reject("transformers_weights",
                  message("rename that file to ", whole, " or ", index, ", and remove this key"));
  }
}

/// On `meta()`, where without a limit only sizes that no memory could hold fail.
std::unique_ptr<Model> make_outline(const Config& config, const LoadOptions& options,
                                    const std::string& source) {
  constexpr const char* vast = ": the sizes in its config are beyond any memory: correct them";
  try {
    return make_model(config,
                      {.head = options.head, .device = meta(), .overrides = options.overrides});
  } catch (const internal::SizeOverflow&) {
    fail(source, vast);
  } catch (const OutOfMemory&) {
    if (memory_limit(meta())) throw;
    fail(source, vast);
  }
}

/// Puts an adapter's whole tensors in the place of the base's, and returns their names.
std::set<std::string> overlay(StoredTensors& stored, const WeightSource& source,
                              const Family& family) {
  std::set<std::string> names;
  const std::string prefix = family.prefix + ".";
  for (const auto& [name, tensor] : source.adapter->whole_tensors()) {
    const std::string other = name.starts_with(prefix) ? name.substr(prefix.size()) : prefix + name;
    const std::string own = source.stored_name ? source.stored_name(name) : name;
    stored.erase(other);
    stored.insert_or_assign(own, tensor);
    names.insert(own);
  }
  return names;
}

/// Only what the adapter brought, and what is new, is left trainable.
void adapt(Model& model, const WeightSource& source, const std::set<std::string>& whole,
           const LoadReport& report, bool has_new_head) {
  const Family family = family_of(model.config());
  const std::vector<std::string> heads = head_modules(model, report);
  for (const NamedTensor& entry : model.named_parameters()) {
    const auto stored = report.stored_names.find(entry.name);
    const auto holds_it = [&](const std::string& head) {
      return entry.name.starts_with(head + ".");
    };
    entry.tensor.set_requires_grad(stored != report.stored_names.end()
                                       ? whole.contains(stored->second)
                                       : std::ranges::any_of(heads, holds_it));
  }
  // Under another head than the adapter's, the updates of its own have no use.
  const Head own_head = named_head(model.config());
  source.adapter->attach(model, family.prefix, [&](const std::string& layer) {
    return has_dotted_parts(layer, "pooler") ||
           (model.head() != own_head && family.in_head(own_head, layer));
  });
  for (const auto& [name, layer] : linear_layers(model)) {
    if (has_new_head && family.in_head(model.head(), name)) layer->lora.reset();
  }
}

/// Each LoRA update is added to its layer's weight as that is written.
void save_merged_weights(const Model& model, const std::filesystem::path& file) {
  TensorSources sources;
  for (const auto& [name, tensor] : distinct_tensors(model))
    sources.emplace(name, source_of(tensor));
  for (const auto& [name, layer] : linear_layers(model)) {
    if (!layer->lora) continue;
    sources.erase(name + ".lora_A.weight");
    sources.erase(name + ".lora_B.weight");
    sources.at(name + ".weight").write = [adapted = layer](std::ostream& stream) {
      source_of(merged_weight(*adapted)).write(stream);
    };
  }
  write_safetensors(file, sources);
}

}  // namespace

std::unique_ptr<Model> make_model(const Config& config, const LoadOptions& options) {
  Config changed = config;
  for (const std::string& assignment : options.overrides) changed = changed.with(assignment);
  refuse_common_settings(changed);
  const DefaultDevice there(options.device);
  std::unique_ptr<Model> model = variant_of(changed, options.head).make(changed);
  changed.check_overrides_were_read();
  return model;
}

std::unique_ptr<Model> load_model(const std::filesystem::path& folder, const LoadOptions& options) {
  check_model_folder(folder);
  if (!is_adapter_folder(folder)) return load_folder(folder, options);
  const AdapterFolder adapter(folder);
  const std::optional<std::filesystem::path> base = adapter.local_base();
  if (!base) {
    fail(folder.string(), " adapts ", printable(adapter.base_name()),
         ", which is not a local path: ", "use io::load_model, which finds models on the hub");
  }
  return load_folder(model_at(*base), options, &adapter);
}

void save_model(const Model& model, const std::filesystem::path& folder) {
  family_of(model.config());  // before anything is written
  make_folder(folder);
  save_merged_weights(model, folder / "model.safetensors");
  write_config(model, folder / "config.json");
}

std::vector<std::string> head_modules(const Model& model, const LoadReport& report) {
  if (model.head() == Head::masked_lm) return {};
  const Family family = family_of(model.config());
  std::set<std::string> names;
  for (const NamedTensor& entry : model.named_parameters()) {
    const size_t dot = entry.name.find('.');
    if (family.in_head(model.head(), entry.name) && dot != std::string::npos)
      names.insert(entry.name.substr(0, dot));
  }
  for (const std::string& name : report.missing) {
    if (family.is_pooler(name)) names.insert(family.prefix + ".pooler");
  }
  return {names.begin(), names.end()};
}

LoraOptions lora_for(const Model& model, LoraOptions options, const LoadReport& report) {
  for (const std::string& head : head_modules(model, report)) options.trained_whole.push_back(head);
  if (!options.targets.empty()) return options;
  const std::map<std::string, Linear*> layers = linear_layers(model);
  for (const char* name : {"query", "value", "q_lin", "v_lin", "in_proj", "query_proj",
                           "value_proj", "q_proj", "v_proj", "q", "v"}) {
    const auto has_it = [&](const auto& layer) { return has_dotted_parts(layer.first, name); };
    if (std::ranges::any_of(layers, has_it)) options.targets.emplace_back(name);
  }
  return options;
}

std::vector<std::string> usually_frozen(const Model& model) {
  return family_of(model.config()).usually_frozen;
}

}  // namespace encore::nn

namespace encore::internal {

std::unique_ptr<nn::Model> outline_of(const nn::Config& config, const nn::LoadOptions& options,
                                      const std::string& source) {
  const MemoryLimit unlimited(meta(), std::nullopt);
  Generator unused;
  const UseGenerator use(unused);
  return nn::make_outline(config, options, source);
}

std::unique_ptr<nn::Model> load_folder(const std::filesystem::path& folder,
                                       const nn::LoadOptions& options,
                                       const AdapterFolder* adapter) {
  if (is_adapter_folder(folder))
    fail(folder.string(), " is an adapter, so it cannot be another's base: merge it first");
  if (adapter == nullptr && is_there(folder / adapter_config_file)) {
    warn(message(folder.string(), " holds both full weights and an adapter, which is not applied: ",
                 "to use it, move the adapter's files to a folder of their own"));
  }
  WeightSource source{folder.string(), [&] { return open_weights(folder); }, {}, adapter};
  if (options.device == meta() && !has_weights(folder)) source.open = nullptr;
  return load_model_from(nn::Config::read(folder / "config.json"), source, options);
}

std::unique_ptr<nn::Model> load_model_from(const nn::Config& config, const WeightSource& source,
                                           const nn::LoadOptions& options) {
  using namespace nn;
  std::unique_ptr<Model> model =
      make_outline(source.adapter != nullptr ? source.adapter->model_config(config) : config,
                   options, source.name);
  const Family family = family_of(model->config());
  if (source.open && model->config().has("auto_map")) {
    warn(message(source.name, " names Python code of its own in auto_map, which encore does not ",
                 "run: it is loaded as a plain ", family.model_type));
  }
  StoredTensors stored = source.open ? source.open() : StoredTensors();
  if (family.fit_to_weights != nullptr && source.open) {
    model = make_model(family.fit_to_weights(model->config(), model->head(), stored),
                       {.head = model->head(), .device = meta()});
  }
  const std::set<std::string> adapted =
      source.adapter != nullptr ? overlay(stored, source, family) : std::set<std::string>();
  const auto in_head = [&](const std::string& name) { return family.in_head(model->head(), name); };
  for (const NamedTensor& entry : options.new_head ? model->state() : std::vector<NamedTensor>()) {
    if (in_head(entry.name))
      stored.erase(source.stored_name ? source.stored_name(entry.name) : entry.name);
  }
  const auto is_among = [](const std::string& name, const std::vector<std::string_view>& all) {
    return std::ranges::any_of(all, [&](auto parts) { return has_dotted_parts(name, parts); });
  };
  const auto is_idle = [&](const std::string& name) { return is_among(name, family.idle_tensors); };
  const auto may_be_missing = [&](const std::string& name) {
    if (!source.open) return true;
    const bool is_for_head = in_head(name) || family.is_pooler(name);
    if (is_for_head && !options.allow_new_head && !options.new_head) {
      fail(source.adapter != nullptr ? source.adapter->folder().string() : source.name,
           " has no trained head for this task: it lacks ", name,
           "; use a model that was fine-tuned for it, or train one");
    }
    return is_for_head || is_among(name, family.optional_tensors);
  };
  LoadReport report =
      load_weights_from(*model, {source.name, [&] { return stored; }, source.stored_name},
                        {family.prefix, may_be_missing, options.device, is_idle});
  if (!source.open) report.missing.clear();
  if (const auto fresh = std::ranges::find_if(report.missing, in_head);
      fresh != report.missing.end() && !options.new_head) {
    warn(message(source.name, " lacks ", *fresh, ", so the head is new: train it before use"));
  }
  if (source.adapter != nullptr) adapt(*model, source, adapted, report, options.new_head);
  if (options.report != nullptr) *options.report = report;
  model->eval();
  return model;
}

}  // namespace encore::internal
