#include <algorithm>
#include <cmath>

#include <encore/core/internal/kernel_args.h>
#include <encore/nn/generate/internal/token_lists.h>
#include <encore/nn/models/internal/checks.h>
#include <encore/nn/models/internal/t5_settings.h>

namespace encore::internal {
namespace {

/// Not transformers' key: its `tie_word_embeddings` would also switch the scaling off.
constexpr std::string_view own_head_key = "has_own_lm_head";

}  // namespace

T5Settings::T5Settings(const nn::Config& config)
    : vocabulary(config.integer("vocab_size", 32128)),
      width(config.integer(key_in(config, "d_model", "hidden_size"), 512)),
      heads(config.integer(key_in(config, "num_heads", "num_attention_heads"), 8)),
      head_size(config.integer(key_in(config, "d_kv", "head_dim"), 64)),
      inner_width(config.integer("d_ff", 2048)),
      encoder_layers(
          layer_count_in(config, key_in(config, "num_layers", "num_hidden_layers"), 6, 1)),
      decoder_layers(layer_count_in(config, "num_decoder_layers",
                                    layer_count_in(config, "num_layers", 6, 1), 1)),
      buckets(config.integer("relative_attention_num_buckets", 32, 4)),
      farthest(config.integer("relative_attention_max_distance", 128)),
      dropout(config.probability("dropout_rate", 0.1)),
      epsilon(epsilon_in(config, "layer_norm_epsilon", 1e-6)),
      init_factor(config.number("initializer_factor", 1)) {
  if (head_size > max_head_size)
    config.reject(key_in(config, "d_kv", "head_dim"),
                  message("it must be at most ", max_head_size));
  if (config.has("is_causal"))
    config.reject("is_causal", "T5's encoder attends both ways, and its decoder is causal");
  if (farthest <= buckets / 2) {
    config.reject("relative_attention_max_distance",
                  "it must be more than half of relative_attention_num_buckets");
  }

  std::string name = config.text("feed_forward_proj", "relu");
  gated = name.starts_with("gated-");
  if (gated) name = name == "gated-gelu" ? "gelu_new" : name.substr(name.find('-') + 1);
  // These two follow from `feed_forward_proj`, unless the file says otherwise.
  const bool derived = config.is_overridden("feed_forward_proj");
  if (!derived || config.is_overridden("is_gated_act")) gated = config.flag("is_gated_act", gated);
  const bool named =
      config.has("dense_act_fn") && (!derived || config.is_overridden("dense_act_fn"));
  activation = named ? activation_in(config, "dense_act_fn", name)
                     : activation_named(name, config, "feed_forward_proj");

  const bool says_tied = config.flag("tie_word_embeddings", true);
  tied = !config.flag(own_head_key, false) && says_tied;
  // An override that unties the weights also ends the scaling that the file asks for.
  const bool was_untied = !says_tied && config.is_overridden("tie_word_embeddings") &&
                          !config.is_overridden("scale_decoder_outputs");
  scales_outputs = config.flag("scale_decoder_outputs", says_tied) && !was_untied;

  const auto checked = [&](std::string_view key, int64_t token) {
    if (token >= vocabulary)
      config.reject(key, message("the vocabulary has no token ", token, ", only ", vocabulary));
    return token;
  };
  const auto token = [&](std::string_view key, int64_t fallback) {
    return checked(key, config.integer(key, fallback, 0));
  };
  pad_token = token("pad_token_id", 0);
  boundaries.start = token("decoder_start_token_id", pad_token);
  for (const int64_t end : tokens_in(config, "eos_token_id").value_or(std::vector<int64_t>{1}))
    boundaries.ends.push_back(checked("eos_token_id", end));
}

int64_t T5Settings::bucket(int64_t offset, bool both_ways) const {
  const int64_t count = both_ways ? buckets / 2 : buckets;
  const int64_t first = both_ways && offset > 0 ? count : 0;
  const int64_t distance = both_ways ? std::abs(offset) : std::max<int64_t>(-offset, 0);
  const int64_t exact = count / 2;
  if (distance < exact) return first + distance;
  // In float, step by step as the published models did: some distances lie on a bucket's edge.
  const auto range =
      static_cast<float>(std::log(static_cast<double>(farthest) / static_cast<double>(exact)));
  const float share = std::log(static_cast<float>(distance) / static_cast<float>(exact)) / range;
  const auto beyond = static_cast<int64_t>(share * static_cast<float>(count - exact));
  return first + std::min(exact + beyond, count - 1);
}

nn::Config fit_t5_to_weights(const nn::Config& config, StoredTensors& stored) {
  const std::string shared = "shared.weight";
  const std::string head = "lm_head.weight";
  for (const char* copy : {"encoder.embed_tokens.weight", "decoder.embed_tokens.weight"}) {
    const auto node = stored.extract(copy);
    if (!node) continue;
    const auto [kept, is_new] = stored.try_emplace(shared, node.mapped());
    if (!is_new && !same_values(kept->second, node.mapped())) {
      fail(node.mapped().file, ": ", copy, " differs from the model's other embeddings: ",
           "untied input embeddings are not implemented");
    }
  }
  if (!stored.contains(head) || !config.flag("tie_word_embeddings", true) ||
      config.flag(own_head_key, false))
    return config;
  const bool is_only_copy = stored.try_emplace(shared, stored.at(head)).second;
  if (!is_only_copy && !same_values(stored.at(shared), stored.at(head)))
    return config.with(message(own_head_key, "=true"));
  stored.erase(head);
  return config;
}

}  // namespace encore::internal
