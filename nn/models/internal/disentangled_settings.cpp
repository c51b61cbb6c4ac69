#include <algorithm>
#include <cmath>
#include <utility>

#include <encore/nn/models/internal/checks.h>
#include <encore/nn/models/internal/disentangled_settings.h>
#include <encore/nn/models/internal/standard_layers.h>

namespace encore::internal {
namespace {

/// A list of words, which may also be written `"first|second"`.
std::vector<std::string> words_in(const nn::Config& config, std::string_view key,
                                  std::vector<std::string> fallback) {
  if (!config.has(key)) return fallback;
  std::vector<std::string> words;
  for (const std::string& text : config.texts(key)) {
    words.emplace_back();
    for (const char letter : text) {
      if (letter == '|') {
        words.emplace_back();
      } else if (letter != ' ') {
        words.back() +=
            letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
      }
    }
  }
  return words;
}

bool has_word(const std::vector<std::string>& words, std::string_view word) {
  return std::ranges::count(words, word) > 0;
}

/// transformers works in f32 here, and at a bucket's edge its rounding decides.
float log_of_ratio(int64_t above, int64_t below) {
  const float ratio = static_cast<float>(above) / static_cast<float>(below);
  return static_cast<float>(std::log(static_cast<double>(ratio)));
}

}  // namespace

std::vector<int64_t> PositionBuckets::rows(int64_t length) const {
  const int64_t exact = span / 2;
  if (farthest > 0 && length - 1 > exact && (exact == 0 || farthest - 1 <= exact)) {
    fail("a row of ", length, " positions needs log buckets, but position_buckets is ", span,
         " and max_relative_positions is ", farthest, ": it must exceed half of the buckets by 2");
  }
  std::vector<int64_t> all(2 * length - 1);
  int64_t bucket = 0;
  for (int64_t distance = 0; distance < length; ++distance) {
    if (farthest <= 0 || distance <= exact) {
      bucket = distance;
    } else if (bucket < span) {
      const float share = log_of_ratio(distance, exact) / log_of_ratio(farthest - 1, exact);
      bucket = exact + static_cast<int64_t>(std::ceil(share * static_cast<float>(exact - 1)));
    }
    // Both terms read the row of query minus key, unlike in the paper.
    all[length - 1 - distance] = std::min(span + bucket, 2 * span - 1);
    all[length - 1 + distance] = std::max<int64_t>(span - bucket, 0);
  }
  return all;
}

DisentangledSettings::DisentangledSettings(nn::Config from, Dialect chosen)
    : config(std::move(from)), dialect(chosen), linear(standard_linear(config)) {
  const bool speech = dialect == Dialect::sew_d;
  const int64_t larger = dialect == Dialect::deberta_v2 ? 2 : 1;
  width = config.integer("hidden_size", 768 * larger);
  heads = config.integer("num_attention_heads", 12 * larger);
  layers = layer_count_in(config, "num_hidden_layers", 12 * larger);
  inner_width = config.integer("intermediate_size", 3072 * larger);
  epsilon = epsilon_in(config, "layer_norm_eps", 1e-7);
  dropout = config.probability(speech ? "activation_dropout" : "hidden_dropout_prob", 0.1);
  attention_dropout =
      config.probability(speech ? "attention_dropout" : "attention_probs_dropout_prob", 0.1);
  activation = activation_in(config, "hidden_act", "gelu");
  if (width % heads != 0) config.reject("num_attention_heads", "it must divide hidden_size");

  using Words = std::vector<std::string>;
  const Words terms = words_in(config, "pos_att_type", speech ? Words{"p2c", "c2p"} : Words{});
  const bool relative = config.flag("relative_attention", speech);
  content_to_position = relative && has_word(terms, "c2p");
  position_to_content = relative && has_word(terms, "p2c");
  int64_t farthest = config.integer("max_relative_positions", -1, INT32_MIN);
  if (farthest < 1) farthest = config.integer("max_position_embeddings", 512);
  if (relative) buckets = {farthest, 0};

  // The scale counts the terms that are named, even without relative attention.
  int64_t named = std::ssize(terms);
  if (dialect == Dialect::deberta) {
    if (config.flag("talking_head", false)) config.reject("talking_head", "it is not implemented");
  } else {
    named = int64_t{has_word(terms, "c2p")} + int64_t{has_word(terms, "p2c")};
    const int64_t count = config.integer("position_buckets", speech ? 256 : -1, INT32_MIN);
    if (relative && count > 0) buckets = {count, farthest};
    shares_projections = config.flag("share_att_key", speech);
    norms_positions =
        has_word(words_in(config, "norm_rel_ebd", {speech ? "layer_norm" : "none"}), "layer_norm");
    conv_taps = std::max<int64_t>(config.integer("conv_kernel_size", 0, INT32_MIN), 0);
    if (conv_taps > 0 && conv_taps % 2 == 0) config.reject("conv_kernel_size", "it must be odd");
    if (config.integer("attention_head_size", width / heads) != width / heads)
      config.reject("attention_head_size", "it must be hidden_size / num_attention_heads");
  }
  const int64_t summed = width / heads * (1 + named);
  score_scale = 1 / std::sqrt(static_cast<double>(summed));
}

}  // namespace encore::internal
