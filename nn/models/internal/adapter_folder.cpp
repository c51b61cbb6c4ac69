#include <algorithm>
#include <array>
#include <regex>
#include <utility>

#include <encore/autograd/grad_mode.h>
#include <encore/nn/internal/bad_downloads.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/internal/limits.h>
#include <encore/nn/lora.h>
#include <encore/nn/models/internal/adapter_folder.h>
#include <encore/nn/models/internal/families.h>

namespace encore::internal {
namespace {

namespace fs = std::filesystem;
using nn::Head;

/// The keys that are obeyed, or that cannot change what a trained adapter computes. The tensors in
/// the file show which layers were targets.
constexpr std::array known_keys{"alpha_pattern",
                                "auto_mapping",
                                "base_model_name_or_path",
                                "bias",
                                "corda_config",
                                "ensure_weight_tying",
                                "eva_config",
                                "exclude_modules",
                                "fan_in_fan_out",
                                "inference_mode",
                                "init_lora_weights",
                                "layers_pattern",
                                "layers_to_transform",
                                "loftq_config",
                                "lora_alpha",
                                "lora_dropout",
                                "lora_ga_config",
                                "megatron_core",
                                "merge_weights",
                                "modules_to_save",
                                "peft_type",
                                "peft_version",
                                "qalora_group_size",
                                "r",
                                "rank_pattern",
                                "revision",
                                "runtime_config",
                                "target_modules",
                                "task_type",
                                "use_rslora"};

Json json_of(const nn::Config& config) { return parse_json(config.to_json(), "a config"); }

nn::Config checked_config(const fs::path& file) {
  check_download(file);
  nn::Config config = nn::Config::read(file);
  if (config.text("peft_type", "") != "LORA")
    config.reject("peft_type", "of PEFT's methods, only LORA is implemented");
  constexpr const char* remedy = " not implemented; merge the adapter with PEFT's merge_and_unload";
  const Json json = json_of(config);
  for (const auto& [key, value] : json.items()) {
    const bool is_off = value.empty() || value == false || value == 0;
    if (!is_off && std::ranges::count(known_keys, key) == 0)
      config.reject(key, message(key == "use_dora" ? "DoRA is" : "that setting is", remedy));
  }
  // Others, such as PiSSA, change the base model's weights as they start.
  const Json start = json.value("init_lora_weights", Json());
  if (start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal")
    config.reject("init_lora_weights", message("that initialisation is", remedy));
  return config;
}

/// PEFT's rule for the keys of `alpha_pattern`: a regular expression for the name's last parts.
bool ends_with_pattern(const std::string& layer, const std::string& pattern,
                       const nn::Config& config) {
  if (std::ssize(pattern) > limits::name_bytes)
    fail("a key of the adapter's alpha_pattern is over ", limits::name_bytes, " bytes long");
#ifdef __GLIBCXX__
  constexpr auto syntax = std::regex::ECMAScript | std::regex_constants::__polynomial;
#else
  constexpr auto syntax = std::regex::ECMAScript;
#endif
  try {
    return std::regex_match(layer, std::regex("(.*\\.)?(" + pattern + ")", syntax));
  } catch (const std::regex_error&) {
    config.reject("alpha_pattern", message("cannot read the expression ", printable(pattern)));
  }
}

std::optional<Head> head_of_task(const nn::Config& config) {
  if (!config.has("task_type")) return std::nullopt;
  for (const auto& [task, head] : peft_tasks) {
    if (config.text("task_type", "") == task) return head;
  }
  config.reject("task_type", "encore has no model for that task");
}

}  // namespace

struct AdapterFolder::Contents {
  /// `lora_A` and `lora_B`, by their layer's name.
  std::map<std::string, std::array<std::optional<StoredTensor>, 2>> updates;
  StoredTensors whole;
};

AdapterFolder::AdapterFolder(fs::path folder)
    : folder_(std::move(folder)), config_(checked_config(folder_ / adapter_config_file)) {}

std::string AdapterFolder::base_name() const {
  std::string name = config_.text("base_model_name_or_path", "");
  if (name.empty())
    config_.reject("base_model_name_or_path", "set it to the model that was adapted");
  return name;
}

std::optional<fs::path> AdapterFolder::local_base() const {
  for (const fs::path& path : {fs::path(base_name()), folder_ / base_name()}) {
    if (is_there(path)) return path;
  }
  return std::nullopt;
}

AdapterFolder::Contents AdapterFolder::contents() const {
  const auto file = std::ranges::find_if(
      adapter_weight_names, [&](const char* name) { return is_there(folder_ / name); });
  if (file == adapter_weight_names.end())
    fail(folder_.string(), " has no ", adapter_weight_names[0], ": fetch the whole adapter");
  Contents all;
  for (auto& [key, tensor] : open_weights(folder_ / *file)) {
    std::string name = key.substr(key.starts_with(adapter_prefix) ? adapter_prefix.size() : 0);
    if (name.ends_with(".lora_A.weight") || name.ends_with(".lora_B.weight")) {
      const size_t at = name.rfind(".lora_");
      all.updates[name.substr(0, at)][name.ends_with("A.weight") ? 0 : 1] = std::move(tensor);
      continue;
    }
    if (name.find(".lora_") != std::string::npos) {
      fail(tensor.file, ": tensor '", printable(key),
           "' is not implemented: only linear layers can be adapted, by lora_A and lora_B");
    }
    if (const size_t at = name.find(".base_layer."); at != std::string::npos)
      name.erase(at, std::string_view(".base_layer").size());
    all.whole.emplace(name, std::move(tensor));
  }
  if (all.updates.empty()) fail((folder_ / *file).string(), " holds no lora_A and lora_B weights");
  return all;
}

StoredTensors AdapterFolder::whole_tensors() const { return contents().whole; }

nn::Config AdapterFolder::model_config(const nn::Config& base) const {
  for (const char* own : {adapted_config_file, "config.json"}) {
    if (is_there(folder_ / own)) return nn::Config::read(folder_ / own);
  }
  Json json = json_of(base);
  if (const std::optional<Head> head = head_of_task(config_)) {
    json["architectures"] = architectures_of(base, *head);
  } else if (config_.has("auto_mapping.base_model_class")) {
    json["architectures"] = {config_.text("auto_mapping.base_model_class", "")};
  }
  // PEFT records a new head's size only in its weights.
  for (const auto& [name, tensor] : whole_tensors()) {
    if (tensor.shape.rank() != 2) continue;
    const int64_t rows = tensor.shape[0];
    if (name == "lm_head.weight" || name == "ctc_head.weight") json["vocab_size"] = rows;
    if ((name == "classifier.weight" || name == "classifier.out_proj.weight") &&
        rows != std::ssize(base.labels())) {
      for (const char* stale : {"id2label", "label2id", "problem_type"}) json.erase(stale);
      json["num_labels"] = rows;
    }
  }
  return nn::Config::parse(json.dump(), message("the config of ", folder_.string(), "'s base"));
}

nn::LowRankSettings AdapterFolder::settings_of(const std::string& layer, int64_t rank) const {
  const Json json = json_of(config_);
  if (json.value("rank_pattern", Json()).empty() && rank != config_.integer("r", 8))
    config_.reject("r", message("the weights of ", printable(layer), " have rank ", rank));
  nn::LowRankSettings settings{rank, config_.number("lora_alpha", 8),
                               config_.probability("lora_dropout", 0),
                               config_.flag("use_rslora", false)};
  const Json alphas = json.value("alpha_pattern", Json());
  for (const auto& [pattern, alpha] : alphas.items()) {
    if (!alphas.is_object() || !alpha.is_number())
      config_.reject("alpha_pattern", "it must map names to numbers");
    if (!ends_with_pattern(layer, pattern, config_)) continue;
    settings.alpha = alpha.get<double>();
    break;
  }
  return settings;
}

void AdapterFolder::attach(nn::Module& model, const std::string& optional_prefix,
                           const std::function<bool(const std::string&)>& may_be_unused) const {
  struct Planned {
    nn::Linear* layer;
    nn::LowRankSettings settings;
    StoredTensor down, up;
  };
  std::vector<Planned> plan;
  const std::map<std::string, nn::Linear*> layers = nn::linear_layers(model);
  const std::string prefix = optional_prefix + ".";
  for (const auto& [name, pair] : contents().updates) {
    auto found = layers.find(name);
    if (found == layers.end())
      found = layers.find(name.starts_with(prefix) ? name.substr(prefix.size()) : prefix + name);
    if (found == layers.end() && may_be_unused && may_be_unused(name)) continue;
    const std::string place = message(folder_.string(), " adapts ", printable(name));
    if (found == layers.end()) {
      fail(place, ", which is not a linear layer of the model: only those can be adapted, and the ",
           "base must be the model that the adapter was trained on");
    }
    const auto& [down, up] = pair;
    if (!down || !up) fail(place, ", but lacks its lora_", down ? "B" : "A", ".weight");
    const Shape& weight = found->second->weight.shape();
    const int64_t rank = down->shape.rank() == 2 ? down->shape[0] : 0;
    if (rank < 1 || down->shape != Shape{rank, weight[1]} || up->shape != Shape{weight[0], rank}) {
      fail(place, " by ", up->shape, " times ", down->shape, ", but its weight is ", weight,
           ": the adapter was trained on another model");
    }
    plan.push_back({found->second, settings_of(name, rank), *down, *up});
  }

  const NoGrad no_grad;
  for (const auto& [layer, settings, down, up] : plan) {
    // An optimizer may hold the parameters of an update that is there.
    if (!layer->lora || layer->lora->settings != settings) layer->add_lora(settings);
    if (layer->weight.device() == meta()) continue;
    const DType dtype = layer->weight.dtype();
    layer->lora->down.weight.copy_from(down.read(cpu()).to(dtype).to(layer->weight.device()));
    layer->lora->up.weight.copy_from(up.read(cpu()).to(dtype).to(layer->weight.device()));
  }
}

}  // namespace encore::internal
