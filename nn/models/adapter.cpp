#include <algorithm>
#include <ostream>
#include <set>
#include <utility>

#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/lora.h>
#include <encore/nn/models/adapter.h>
#include <encore/nn/models/internal/adapter_folder.h>
#include <encore/nn/models/internal/families.h>
#include <encore/nn/weights/internal/weight_source.h>
#include <encore/nn/weights/safetensors.h>

namespace encore {
namespace {

namespace fs = std::filesystem;
using internal::Json;
using Layers = std::map<std::string, nn::Linear*>;

bool is_update(const std::string& name) {
  return name.ends_with(".lora_A.weight") || name.ends_with(".lora_B.weight");
}

bool is_in_any(const std::string& name, const std::vector<std::string>& modules) {
  return std::ranges::any_of(
      modules, [&](const std::string& module) { return (name + ".").starts_with(module + "."); });
}

/// The last parts of the adapted layers' names if those name no others, and else the full names.
std::set<std::string> targets_among(const Layers& layers) {
  const auto ending = [](const std::string& name) { return name.substr(name.rfind('.') + 1); };
  std::set<std::string> plain_endings, targets;
  for (const auto& [name, layer] : layers) {
    if (!layer->lora) plain_endings.insert(ending(name));
  }
  for (const auto& [name, layer] : layers) {
    if (layer->lora) targets.insert(plain_endings.contains(ending(name)) ? name : ending(name));
  }
  return targets;
}

Json settings_of(const Layers& layers) {
  const auto first =
      std::ranges::find_if(layers, [](const auto& entry) { return entry.second->lora != nullptr; });
  if (first == layers.end()) fail("save_adapter: the model has no LoRA: call add_lora first");
  const nn::LowRankSettings& usual = first->second->lora->settings;
  Json json{{"peft_type", "LORA"},
            {"r", usual.rank},
            {"lora_alpha", usual.alpha},
            {"lora_dropout", usual.dropout},
            {"use_rslora", usual.rank_stabilized},
            {"rank_pattern", Json::object()},
            {"alpha_pattern", Json::object()},
            {"target_modules", targets_among(layers)},
            {"bias", "none"},
            {"fan_in_fan_out", false},
            {"use_dora", false},
            {"inference_mode", true},
            {"task_type", nullptr}};
  for (const auto& [name, layer] : layers) {
    if (!layer->lora) continue;
    const nn::LowRankSettings& own = layer->lora->settings;
    if (own.rank_stabilized != usual.rank_stabilized)
      fail("save_adapter: rsLoRA must be on for all layers or for none, unlike for ", name);
    if (own.rank != usual.rank) json["rank_pattern"][name] = own.rank;
    if (own.alpha != usual.alpha) json["alpha_pattern"][name] = own.alpha;
  }
  return json;
}

/// PEFT's classes for its tasks take token ids, so a speech model is named by its own class.
void name_task(const nn::Model& model, Json& json) {
  const bool is_text = internal::reads_text(model.config());
  for (const auto& [task, head] : internal::peft_tasks) {
    if (is_text && head == model.head()) json["task_type"] = task;
  }
  const std::vector<std::string> classes = internal::architectures_of(model.config(), model.head());
  if (!json["task_type"].is_null() || classes.empty()) return;
  json["auto_mapping"] = {{"base_model_class", classes[0]}, {"parent_library", "transformers"}};
}

}  // namespace

std::vector<std::string> internal::modules_trained_whole(const nn::Module& model,
                                                         std::vector<std::string> known) {
  for (const nn::NamedTensor& entry : model.state()) {
    // BatchNorm's statistics move in training even where its weights are frozen.
    const bool changes = entry.tensor.requires_grad() || entry.name.ends_with(".running_mean");
    if (changes && !is_update(entry.name) && !is_in_any(entry.name, known))
      known.push_back(entry.name.substr(0, entry.name.rfind('.')));
  }
  for (const auto& [name, layer] : nn::linear_layers(model)) {
    if (!layer->lora || !is_in_any(name, known)) continue;
    fail(name, " has LoRA, and its own weight or bias is trained too, which an adapter cannot ",
         "hold here: freeze those, or merge the adapter first");
  }
  return known;
}

void nn::save_adapter(const Module& model, const fs::path& folder, const AdapterOptions& options) {
  const std::vector<std::string> whole =
      internal::modules_trained_whole(model, options.trained_whole);
  Json json = settings_of(linear_layers(model));
  json["base_model_name_or_path"] = options.base_model.empty() ? Json() : Json(options.base_model);
  json["modules_to_save"] = whole.empty() ? Json() : Json(whole);
  TensorMap tensors;
  for (const NamedTensor& entry : model.state()) {
    if (is_update(entry.name) || is_in_any(entry.name, whole))
      tensors[message(internal::adapter_prefix, entry.name)] = entry.tensor;
  }
  const auto* published = dynamic_cast<const Model*>(&model);
  if (published != nullptr && !internal::is_built_in(published->config())) published = nullptr;
  if (published != nullptr) name_task(*published, json);
  std::string text;
  try {
    text = json.dump(2);
  } catch (const Json::exception&) {
    fail("cannot save the adapter: its base model's path or a layer's name is not UTF-8");
  }
  internal::make_folder(folder);
  save_safetensors(folder / internal::adapter_weight_names[0], tensors);
  if (published != nullptr)
    internal::write_config(*published, folder / internal::adapted_config_file);
  internal::write_file(folder / internal::adapter_config_file,
                       [&](std::ostream& stream) { stream << text << "\n"; });
}

void nn::load_adapter(Module& model, const fs::path& folder) {
  const internal::AdapterFolder adapter(folder);
  internal::StoredTensors whole = adapter.whole_tensors();
  const std::vector<NamedTensor> state = model.state();
  for (const auto& [name, stored] : whole) {
    const auto own = std::ranges::find(state, name, &NamedTensor::name);
    if (own != state.end() && own->tensor.shape() == stored.shape) continue;
    fail(stored.file, " holds '", internal::printable(name), "' of shape ", stored.shape,
         ", which the model lacks: give it the head that the adapter was trained with");
  }
  adapter.attach(model);
  internal::load_weights_from(model, {folder.string(), [&] { return std::move(whole); }},
                              {.may_be_missing = [](const std::string&) { return true; }});
}

bool nn::is_adapter(const fs::path& folder) { return internal::is_adapter_folder(folder); }

}  // namespace encore
