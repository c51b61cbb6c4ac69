#include <bit>
#include <utility>

#include <encore/nn/internal/files.h>
#include <encore/nn/models/internal/conformer_settings.h>

namespace encore::internal {

std::string ConformerSettings::key(const std::string& name) const {
  const bool nested =
      config.text("model_type", "") != "parakeet_encoder" && !config.is_overridden(name);
  return nested ? "encoder_config." + name : name;
}

ConformerSettings::ConformerSettings(nn::Config from) : config(std::move(from)) {
  const auto require = [&](bool holds, const std::string& name, std::string_view reason) {
    if (!holds) config.reject(key(name), reason);
  };
  for (const std::string& name : {std::string("is_causal"), key("is_causal")}) {
    if (config.flag(name, false)) config.reject(name, "a Conformer attends both ways");
  }
  require(width % 2 == 0, "hidden_size", "it must be even");
  require(width % heads == 0, "num_attention_heads", "it must divide hidden_size");
  require(config.integer(key("num_key_value_heads"), heads) == heads, "num_key_value_heads",
          "shared key heads are not implemented");
  require(config.integer(key("head_dim"), width / heads) == width / heads, "head_dim",
          "it must be hidden_size over num_attention_heads");
  require(conv_taps % 2 == 1, "conv_kernel_size", "it must be odd");
  require(conv_norm == "batch_norm" || conv_norm == "layer_norm", "conv_norm",
          "it must be batch_norm or layer_norm");
  require(subsampling == "dw_striding" || subsampling == "striding", "subsampling",
          "it must be dw_striding or striding");
  require(std::has_single_bit(static_cast<uint64_t>(subsampling_factor)), "subsampling_factor",
          "it must be a power of two");
  require(subsampling_taps % 2 == 1, "subsampling_conv_kernel_size", "it must be odd");
}

void IgnoredInTraining::warn_once() const {
  std::call_once(warned_, [&] {
    std::string listed;
    for (const std::string& key : keys_)
      listed += message(listed.empty() ? "" : ", ", printable(key));
    if (!listed.empty())
      warn("training ignores these settings of NeMo's, which are not implemented: " + listed);
  });
}

}  // namespace encore::internal
