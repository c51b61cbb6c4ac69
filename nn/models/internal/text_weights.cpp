#include <algorithm>

#include <encore/nn/models/internal/text_head_layout.h>
#include <encore/nn/models/internal/text_weights.h>

namespace encore::internal {
namespace {

using nn::Config;
using nn::Head;

bool has_part(const StoredTensors& stored, std::string_view parts) {
  return std::ranges::any_of(
      stored, [&](const auto& entry) { return nn::has_dotted_parts(entry.first, parts); });
}

/// transformers uses a stored decoder that differs from the embeddings, whatever the config says.
Config fit_decoder(const Config& config, const TextHeadLayout& layout, StoredTensors& stored) {
  const TextHeadLayout::Masked& names = layout.masked;
  // The bias has two names, of which the decoder's counts. A file may hold only one.
  if (const auto bias = stored.find(names.decoder_bias); bias != stored.end()) {
    stored.insert_or_assign(names.bias, bias->second);
  } else if (!names.decoder_bias.empty() && stored.contains(names.bias)) {
    stored.emplace(names.decoder_bias, stored.at(names.bias));
  }
  const std::string table = "embeddings.word_embeddings.weight";
  auto words = stored.find(layout.encoder + "." + table);
  if (words == stored.end()) words = stored.find(table);
  const auto decoder = stored.find(names.decoder_weight);
  if (words == stored.end() || decoder == stored.end() || !config.flag("tie_word_embeddings", true))
    return config;
  if (!same_values(words->second, decoder->second)) return config.with("tie_word_embeddings=false");
  stored.erase(decoder);
  return config;
}

}  // namespace

Config fit_bert_to_weights(const Config& config, Head head, StoredTensors& stored) {
  if (head == Head::masked_lm) return fit_decoder(config, bert_head_layout(config), stored);
  const bool may_pool = head == Head::none && config.text("model_type", "") != "distilbert";
  return may_pool && !has_part(stored, "pooler") ? config.with("add_pooling_layer=false") : config;
}

Config fit_deberta_to_weights(const Config& config, Head head, StoredTensors& stored) {
  if (head != Head::masked_lm) return config;
  const bool is_legacy = has_part(stored, "cls.predictions");
  const bool is_clear = is_legacy != has_part(stored, "lm_predictions.lm_head");
  const Config fitted = is_clear && !config.is_overridden("legacy")
                            ? config.with(is_legacy ? "legacy=true" : "legacy=false")
                            : config;
  return fit_decoder(fitted, deberta_head_layout(fitted), stored);
}

}  // namespace encore::internal
