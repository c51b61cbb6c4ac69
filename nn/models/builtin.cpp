#include <array>
#include <utility>

#include <encore/nn/models/builtin.h>

namespace encore::nn {
namespace {

/// What a config leaves out takes transformers' default.
constexpr std::array<std::pair<std::string_view, std::string_view>, 1> configs{{
    {"wav2vec2-base", R"({"model_type": "wav2vec2", "architectures": ["Wav2Vec2ForCTC"],
                          "feat_proj_dropout": 0.1, "layerdrop": 0.0})"},
}};

}  // namespace

std::vector<std::string> builtin_names() {
  std::vector<std::string> names;
  names.reserve(configs.size());
  for (const auto& [name, json] : configs) names.emplace_back(name);
  return names;
}

std::optional<Config> builtin_config(std::string_view name) {
  for (const auto& [known, json] : configs) {
    if (known == name) return Config::parse(json, message("the built-in ", name));
  }
  return std::nullopt;
}

}  // namespace encore::nn
