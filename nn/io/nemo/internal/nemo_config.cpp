#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/nemo/internal/nemo_config.h>
#include <encore/nn/io/nemo/internal/yaml.h>

namespace encore::io::detail {
namespace {

using internal::Json;

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

constexpr std::string_view encoder_keys =
    // Translated or required.
    "_target_ feat_in feat_out n_layers d_model n_heads ff_expansion_factor xscaling use_bias "
    "untie_biases subsampling subsampling_factor subsampling_conv_channels causal_downsampling "
    "reduction self_attention_model att_context_size att_context_style att_chunk_context_size "
    "pos_emb_max_len conv_kernel_size conv_norm_type conv_context_size conv_context_style dropout "
    "dropout_pre_encoder dropout_emb dropout_att "
    // Only for training.
    "stochastic_depth_drop_prob "
    // Without effect on the results, given what is required.
    "subsampling_conv_chunking_factor reduction_position reduction_factor att_context_probs "
    "stochastic_depth_mode stochastic_depth_start_layer global_tokens global_tokens_spacing "
    "global_attn_separate use_pytorch_sdpa use_pytorch_sdpa_backends sync_max_audio_length";

constexpr std::string_view preprocessor_keys =
    // Translated or required.
    "_target_ sample_rate window_size window_stride n_window_size n_window_stride window normalize "
    "n_fft preemph features lowfreq highfreq log log_zero_guard_type log_zero_guard_value "
    "frame_splicing exact_pad mag_power mel_norm use_torchaudio "
    // Noise for training, padding that the model masks, and what NeMo itself ignores.
    "dither rng nb_augmentation_prob nb_max_freq pad_to pad_value stft_exact_pad stft_conv";

}  // namespace

NemoConfig::NemoConfig(const std::string& yaml, const std::string& source)
    : source_(source),
      json_(parse_yaml(yaml, source)),
      values_(nn::Config::parse(dump(json_), source)) {
  require_class("encoder", "ConformerEncoder");
  require_class("decoder", "ConvASRDecoder");
}

const Json* NemoConfig::find(const std::string& key) const {
  const Json::json_pointer pointer("/" + replace_all(key, ".", "/"));
  return json_.contains(pointer) ? &json_[pointer] : nullptr;
}

void NemoConfig::require(const std::string& key, std::string_view allowed) const {
  const Json* value = find(key);
  const Json choices = Json::parse(allowed);
  if (value == nullptr || std::find(choices.begin(), choices.end(), *value) != choices.end())
    return;
  std::string listed;
  for (const Json& choice : choices) listed += (listed.empty() ? "" : " or ") + choice.dump();
  values_.reject(key, "that is not implemented; use a model that has " + listed);
}

void NemoConfig::require_class(const std::string& section, const std::string& name) const {
  const std::string key = section + "._target_";
  if (values_.text(key, "").ends_with("." + name)) return;
  values_.reject(key, "only " + name + " is implemented; use a Conformer CTC model");
}

void NemoConfig::require_known(const std::string& section, std::string_view keys) const {
  const std::vector<std::string_view> known = split_words(keys);
  for (const auto& item : json_[section].items()) {
    if (std::ranges::find(known, item.key()) != known.end()) continue;
    values_.reject(message(section, ".", item.key()),
                   "encore does not know that setting; use a model without it");
  }
}

Json NemoConfig::encoder() const {
  const auto needed = [&](const char* key) {
    if (!values_.has(key)) values_.reject(key, "NeMo has no default for it, so set it");
    return values_.integer(key, 0);
  };
  const int64_t width = needed("encoder.d_model");
  const int64_t kernel = values_.integer("encoder.conv_kernel_size", 31);
  const int64_t channels = values_.integer("encoder.subsampling_conv_channels", -1, -1);
  const int64_t factor = values_.integer("encoder.subsampling_factor", 4, 2);
  if (!std::has_single_bit(static_cast<uint64_t>(factor))) {
    values_.reject("encoder.subsampling_factor", "it must be a power of two");
  }
  require_known("encoder", encoder_keys);
  require("encoder.subsampling", R"(["striding", "dw_striding"])");
  require("encoder.causal_downsampling", "[false, null]");
  require("encoder.reduction", "[null]");
  require("encoder.feat_out", message("[-1, ", width, "]"));
  require("encoder.self_attention_model", R"(["rel_pos"])");
  // Of several contexts, inference takes the first. Without a limit, both styles mask nothing.
  const Json* contexts = find("encoder.att_context_size");
  if (contexts == nullptr || !contexts->is_array() || contexts->empty() ||
      contexts->front() != Json{-1, -1})
    require("encoder.att_context_size", "[null, [-1, -1]]");
  require("encoder.att_context_style", R"(["regular", "chunked_limited"])");
  require("encoder.att_chunk_context_size", "[null]");
  require("encoder.untie_biases", "[true]");
  require("encoder.conv_norm_type", R"(["batch_norm", "layer_norm"])");
  require("encoder.conv_context_size", message("[null, [", kernel / 2, ", ", kernel / 2, "]]"));
  require("encoder.conv_context_style", R"(["regular"])");

  const bool bias = values_.flag("encoder.use_bias", true);
  const int64_t heads = values_.integer("encoder.n_heads", 4);
  const double dropout = values_.probability("encoder.dropout", 0.1);
  return {{"model_type", "parakeet_encoder"},
          {"num_mel_bins", needed("encoder.feat_in")},
          {"num_hidden_layers", needed("encoder.n_layers")},
          {"hidden_size", width},
          {"intermediate_size", width * values_.integer("encoder.ff_expansion_factor", 4)},
          {"hidden_act", "silu"},
          {"num_attention_heads", heads},
          {"num_key_value_heads", heads},
          {"attention_bias", bias},
          {"convolution_bias", bias},
          {"conv_kernel_size", kernel},
          {"conv_norm", values_.text("encoder.conv_norm_type", "batch_norm")},
          {"subsampling", values_.text("encoder.subsampling", "striding")},
          {"subsampling_factor", factor},
          {"subsampling_conv_channels", channels == -1 ? width : channels},
          {"subsampling_conv_kernel_size", 3},
          {"subsampling_conv_stride", 2},
          {"scale_input", values_.flag("encoder.xscaling", true)},
          // NeMo lengthens its table of positions on demand, so pos_emb_max_len is no limit.
          {"max_position_embeddings", INT32_MAX},
          {"dropout", values_.probability("encoder.dropout_pre_encoder", 0.1)},
          {"dropout_positions", values_.probability("encoder.dropout_emb", 0.1)},
          {"attention_dropout", values_.probability("encoder.dropout_att", 0)},
          {"activation_dropout", dropout},
          {"residual_dropout", dropout},
          {"layerdrop", 0}};
}

std::vector<std::string> NemoConfig::ignored_in_training() const {
  std::vector<std::string> keys;
  for (const char* key :
       {"encoder.stochastic_depth_drop_prob", "preprocessor.dither",
        "preprocessor.nb_augmentation_prob", "spec_augment.freq_masks", "spec_augment.time_masks",
        "spec_augment.rect_masks", "interctc.loss_weights"}) {
    const Json* value = find(key);
    if (value != nullptr && !value->empty() && *value != 0) keys.emplace_back(key);
  }
  const Json* contexts = find("encoder.att_context_size");
  if (contexts != nullptr && contexts->size() > 1 && contexts->front().is_array())
    keys.emplace_back("encoder.att_context_size");
  return keys;
}

int64_t NemoConfig::classes() const {
  const int64_t stated = values_.integer("decoder.num_classes", -1, -1);
  const int64_t count = stated > 0 ? stated : std::ssize(values_.texts("decoder.vocabulary"));
  if (count == 0) values_.reject("decoder.num_classes", "set it, or decoder.vocabulary");
  return count;
}

nn::Config NemoConfig::model() const {
  require_known("decoder", "_target_ feat_in num_classes init_mode vocabulary add_blank");
  require("decoder.add_blank", "[true]");
  require("ctc_reduction", R"(["mean_batch", "mean_volume", "mean", "sum", "none"])");
  // Each of NeMo's own two reductions becomes the one that equals it on a single clip.
  const std::string reduction = values_.text("ctc_reduction", "mean_batch");
  const char* same = reduction == "mean_batch"    ? "sum"
                     : reduction == "mean_volume" ? "mean"
                                                  : reduction.c_str();
  Json config{{"model_type", "parakeet_ctc"}, {"architectures", {"ParakeetForCTC"}},
              {"vocab_size", classes() + 1},  {"pad_token_id", classes()},
              {"ctc_loss_reduction", same},   {"ctc_zero_infinity", true},
              {"encoder_config", encoder()}};
  if (const std::vector<std::string> keys = ignored_in_training(); !keys.empty())
    config["encoder_config"]["ignored_in_training"] = keys;
  return nn::Config::parse(dump(config), source_);
}

std::string NemoConfig::tokenizer_file() const {
  if (!values_.has("tokenizer")) return {};
  require("tokenizer.type", R"(["bpe", "BPE"])");
  require("tokenizer.custom_tokenizer", "[null]");
  require("tokenizer.special_tokens", "[null]");
  // It is `nemo:HASH_tokenizer.model`, or in older files a path on the machine that saved it.
  std::string path = values_.text("tokenizer.model_path", "tokenizer.model");
  if (path.starts_with("nemo:")) path.erase(0, 5);
  path.erase(0, path.rfind('/') + 1);
  if (path.empty()) values_.reject("tokenizer.model_path", "it must name a file in the archive");
  return path;
}

int64_t NemoConfig::samples(const std::string& name, double default_seconds) const {
  const std::string key = "preprocessor." + name, count_key = "preprocessor.n_" + name;
  const double seconds = values_.number(key, find(key) != nullptr ? 0 : default_seconds);
  const int64_t count = values_.integer(count_key, 0, 0);
  if ((seconds != 0) == (count != 0)) values_.reject(key, "set either it or " + count_key);
  if (count != 0) return count;
  const double exact =
      seconds * static_cast<double>(values_.integer("preprocessor.sample_rate", 16'000));
  if (exact < 1 || exact > INT32_MAX) values_.reject(key, "it must be a short time in seconds");
  return static_cast<int64_t>(exact);
}

double NemoConfig::log_guard() const {
  const std::string key = "preprocessor.log_zero_guard_value";
  const Json* value = find(key);
  if (value != nullptr && *value == "tiny") return std::numeric_limits<float>::min();
  if (value != nullptr && *value == "eps") return std::numeric_limits<float>::epsilon();
  return values_.number(key, 0x1p-24);
}

LogMel NemoConfig::log_mel(std::vector<float> window, std::vector<float> filters) const {
  require_class("preprocessor", "AudioToMelSpectrogramPreprocessor");
  require_known("preprocessor", preprocessor_keys);
  require("preprocessor.normalize", R"(["per_feature", "all_features", "NA", "None", null])");
  require("preprocessor.log", "[true]");
  require("preprocessor.log_zero_guard_type", R"(["add", "clamp"])");
  require("preprocessor.frame_splicing", "[1]");
  require("preprocessor.exact_pad", "[false]");
  require("preprocessor.use_torchaudio", "[false]");
  if (window.empty()) require("preprocessor.window", R"(["hann"])");
  if (filters.empty()) require("preprocessor.mel_norm", R"(["slaney"])");

  const int64_t bins = values_.integer("preprocessor.features", 64);
  if (bins != values_.integer("encoder.feat_in", bins)) {
    values_.reject("preprocessor.features", "it must equal encoder.feat_in");
  }
  // For these two, null turns the step off.
  const bool sets_preemphasis = find("preprocessor.preemph") != nullptr;
  const bool sets_normalize = find("preprocessor.normalize") != nullptr;
  const std::string normalize =
      values_.text("preprocessor.normalize", sets_normalize ? "" : "per_feature");
  const int64_t window_size = samples("window_size", 0.02);
  using Normalize = LogMelOptions::Normalize;
  return LogMel(
      {.sample_rate = values_.integer("preprocessor.sample_rate", 16'000),
       .mel_bins = bins,
       .fft_size = values_.integer("preprocessor.n_fft",
                                   static_cast<int64_t>(std::bit_ceil<uint64_t>(window_size))),
       .window_size = window_size,
       .hop = samples("window_stride", 0.01),
       .preemphasis = values_.number("preprocessor.preemph", sets_preemphasis ? 0 : 0.97),
       .lowest_hz = values_.number("preprocessor.lowfreq", 0),
       .highest_hz = values_.number("preprocessor.highfreq", 0),
       .power = values_.number("preprocessor.mag_power", 2),
       .log_guard = log_guard(),
       .guard_is_floor = values_.text("preprocessor.log_zero_guard_type", "add") == "clamp",
       .normalize = normalize == "per_feature"    ? Normalize::per_feature
                    : normalize == "all_features" ? Normalize::all_features
                                                  : Normalize::none,
       .window = std::move(window),
       .filters = std::move(filters)},
      source_ + ": preprocessor");
}

}  // namespace encore::io::detail
