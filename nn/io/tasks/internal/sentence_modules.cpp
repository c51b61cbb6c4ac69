#include <algorithm>
#include <array>

#include <encore/nn/internal/files.h>
#include <encore/nn/io/hub/internal/base_model.h>
#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/io/internal/settings.h>
#include <encore/nn/io/tasks/internal/sentence_modules.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;

/// A way to pool, by its name and by the flag that older folders have for it.
struct PoolingName {
  Pooling pooling;
  const char *name, *flag;
};
constexpr std::array<PoolingName, 6> pooling_names{{
    {Pooling::first, "cls", "pooling_mode_cls_token"},
    {Pooling::max, "max", "pooling_mode_max_tokens"},
    {Pooling::mean, "mean", "pooling_mode_mean_tokens"},
    {Pooling::mean_by_root, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {Pooling::weighted_mean, "weightedmean", "pooling_mode_weightedmean_tokens"},
    {Pooling::last, "lasttoken", "pooling_mode_lasttoken"},
}};

nn::Config optional_config(const fs::path& file) {
  return internal::is_there(file) ? nn::Config::read(file) : nn::Config();
}

void require(const nn::Config& config, const char* key, const char* usual) {
  if (config.text(key, usual) != usual)
    config.reject(key, message("only ", usual, " is implemented"));
}

void read_transformer(const fs::path& folder, SentenceModules& modules) {
  fs::path file;
  for (const char* name : sentence_encoder_files) {
    if (!internal::is_there(file)) file = folder / name;
  }
  const nn::Config config = optional_config(file);
  require(config, "transformer_task", "feature-extraction");
  require(config, "module_output_name", "token_embeddings");
  require(config, "modality_config.text.method_output_name", "last_hidden_state");
  const Json json = internal::parse_json(config.to_json(), "");
  for (const char* key :
       {"processing_kwargs", "query_length", "document_length", "query_expansion"}) {
    if (!json.value(key, Json()).empty()) config.reject(key, "that setting is not implemented");
  }
  for (const char* key : {"model_args", "model_kwargs", "config_args", "config_kwargs",
                          "tokenizer_args", "processor_kwargs", "tokenizer_name_or_path"}) {
    Json arguments = json.value(key, Json());
    if (arguments.is_object()) arguments.erase("trust_remote_code");
    if (!arguments.empty())
      warn(message(file.string(), ": ", key,
                   " is not implemented, so the vectors may differ from sentence-transformers'"));
  }
  if (config.has("max_seq_length")) modules.max_length = config.integer("max_seq_length", 0);
  modules.lower_case = config.flag("do_lower_case", false);
}

void read_pooling(const fs::path& folder, SentenceModules& modules) {
  const nn::Config config = nn::Config::read(folder / "config.json");
  std::vector<Pooling> poolings;
  for (const std::string& name : config.texts("pooling_mode")) {
    const auto known = std::ranges::find(pooling_names, name, &PoolingName::name);
    if (known == pooling_names.end() || poolings.size() == pooling_names.size())
      config.reject("pooling_mode", "that pooling is not implemented");
    poolings.push_back(known->pooling);
  }
  for (const PoolingName& known : pooling_names) {
    if (!config.has("pooling_mode") && config.flag(known.flag, false))
      poolings.push_back(known.pooling);
  }
  if (!poolings.empty()) modules.poolings = poolings;
  modules.pools_prompt = config.flag("include_prompt", true);
}

void read_prompts(const fs::path& folder, SentenceModules& modules) {
  constexpr const char* file = "config_sentence_transformers.json";
  const nn::Config config = optional_config(folder / file);
  require(config, "model_type", "SentenceTransformer");
  const Json prompts = Settings(folder, file).get("prompts", Json::object());
  for (const auto& [name, prompt] : prompts.items()) {
    if (!prompt.is_string() && !prompt.is_null()) config.reject("prompts", "each must be a string");
    modules.prompts[name] = prompt.is_null() ? "" : prompt.get<std::string>();
  }
  modules.default_prompt_name = config.text("default_prompt_name", "");
  if (config.has("truncate_dim")) modules.kept_size = config.integer("truncate_dim", 0);
}

}  // namespace

SentenceModules::SentenceModules(const fs::path& model) {
  const fs::path folder = ModelFiles(model).with(file_groups::sentence);
  const fs::path file = folder / file_groups::sentence[0];
  are_listed = internal::is_there(file);
  if (!are_listed) return;
  const Json list = internal::parse_json(internal::read_model_file(file), file);
  if (!list.is_array()) fail(file.string(), " must hold a JSON array, not ", list.type_name());
  for (size_t at = 0; at < list.size(); ++at) {
    const nn::Config module =
        nn::Config::parse(list[at].dump(), message(file.string(), ", module ", at));
    const std::string type = module.text("type", ""), path = module.text("path", "");
    const std::string kind =
        type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
    if (kind != (at == 0 ? "Transformer" : at == 1 ? "Pooling" : "Normalize"))
      module.reject("type", "encore implements a Transformer, then Pooling, and then Normalize");
    if (at == 0 ? !path.empty() : !is_plain_name(path))
      module.reject("path", at == 0 ? "the encoder must be in the folder itself"
                                    : "it must name a folder beside this file");
    if (at == 0) read_transformer(folder, *this);
    if (at == 1) read_pooling(folder / path, *this);
    if (at < 2) continue;
    const nn::Config config = optional_config(folder / path / "config.json");
    for (const char* key : {"module_input_name", "module_output_name"})
      require(config, key, "sentence_embedding");
    normalizes = true;
  }
  if (list.size() < 2) fail(file.string(), " lists no Pooling module, so a text has no one vector");
  read_prompts(folder, *this);
}

}  // namespace encore::io::detail
