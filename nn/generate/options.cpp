#include <algorithm>
#include <array>
#include <utility>

#include <encore/nn/generate/internal/token_lists.h>
#include <encore/nn/generate/options.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/internal/limits.h>

namespace encore::internal {
namespace {

/// For a key whose value may have either of two types.
Json value_of(const nn::Config& config, std::string_view key) {
  if (!config.has(key)) return nullptr;
  return parse_json(config.to_json(), "the config").at(std::string(key));
}

}  // namespace

std::optional<std::vector<int64_t>> tokens_in(const nn::Config& config, std::string_view key) {
  const Json value = value_of(config, key);
  if (value.is_null()) return std::nullopt;
  std::vector<int64_t> tokens;
  for (const Json& token : value.is_array() ? value : Json::array({value})) {
    if (!token.is_number_unsigned() || token.get<uint64_t>() > INT32_MAX)
      config.reject(key, "it must be a token id, or a list of them");
    tokens.push_back(token.get<int64_t>());
  }
  return tokens;
}

}  // namespace encore::internal

namespace encore::nn {
namespace {

using internal::Json;
using internal::value_of;

constexpr std::array implemented{"max_new_tokens",
                                 "max_length",
                                 "min_new_tokens",
                                 "min_length",
                                 "num_beams",
                                 "num_return_sequences",
                                 "length_penalty",
                                 "early_stopping",
                                 "no_repeat_ngram_size",
                                 "repetition_penalty",
                                 "suppress_tokens",
                                 "do_sample",
                                 "temperature",
                                 "top_k",
                                 "top_p",
                                 "decoder_start_token_id",
                                 "bos_token_id",
                                 "eos_token_id"};

/// These change no token.
constexpr std::array harmless{"pad_token_id", "use_cache", "output_scores",
                              "return_dict_in_generate"};

/// The searches that read a setting.
enum class ReadBy { all, sampling, beams, greedy };

struct Lacking {
  const char* key;
  /// The value, as JSON, at which it does nothing.
  const char* neutral;
  ReadBy read_by = ReadBy::all;
};

constexpr std::array<Lacking, 28> not_implemented{{
    {"bad_words_ids", "[]"},
    {"begin_suppress_tokens", "[]"},
    {"constraints", "[]"},
    {"diversity_penalty", "0", ReadBy::beams},
    {"dola_layers", "null"},
    {"encoder_no_repeat_ngram_size", "0"},
    {"encoder_repetition_penalty", "1"},
    {"epsilon_cutoff", "0", ReadBy::sampling},
    {"eta_cutoff", "0", ReadBy::sampling},
    {"exponential_decay_length_penalty", "null"},
    {"force_bos_token_to_be_generated", "false"},
    {"force_words_ids", "[]"},
    {"forced_bos_token_id", "null"},
    {"forced_eos_token_id", "null"},
    {"guidance_scale", "1"},
    {"max_time", "null"},
    {"min_p", "0", ReadBy::sampling},
    {"num_beam_groups", "1", ReadBy::beams},
    {"penalty_alpha", "0", ReadBy::greedy},
    {"remove_invalid_values", "false"},
    {"renormalize_logits", "false"},
    {"sequence_bias", "[]"},
    {"stop_strings", "[]"},
    {"token_healing", "false"},
    {"top_h", "null", ReadBy::sampling},
    {"typical_p", "1", ReadBy::sampling},
    {"use_mtp", "false"},
    {"watermarking_config", "null"},
}};

Stopping stopping_in(const Config& config) {
  const Json value = value_of(config, "early_stopping");
  if (value == "never") return Stopping::exact;
  if (!value.is_null() && !value.is_boolean())
    config.reject("early_stopping", "it must be true, false or never");
  return value == true ? Stopping::early : Stopping::heuristic;
}

/// A setting that is not obeyed is an error if it would change the tokens, and otherwise a warning.
/// An override is meant to change them, so one that is not implemented is always an error.
void check_the_rest(const Config& config, const GenerationOptions& options) {
  const auto is_set = [&](const char* key, const char* neutral) {
    return config.has(key) && value_of(config, key) != Json::parse(neutral);
  };
  const auto warn_of = [](const char* key, std::string_view reason) {
    warn(message("the generation setting ", key, " has no effect ", reason));
  };
  for (const auto& [key, neutral, read_by] : not_implemented) {
    if (!is_set(key, neutral)) continue;
    const bool is_idle = (read_by == ReadBy::sampling && !options.sample) ||
                         (read_by == ReadBy::beams && options.beams == 1) ||
                         (read_by == ReadBy::greedy && (options.sample || options.beams > 1));
    if (!is_idle || config.is_overridden(key))
      config.reject(key, "encore does not implement that setting; set it to null");
    warn_of(key, "with this do_sample and num_beams");
  }
  for (const auto& [key, neutral] :
       {std::pair("temperature", "1"), {"top_k", "50"}, {"top_p", "1"}}) {
    if (!options.sample && is_set(key, neutral)) warn_of(key, "unless do_sample is true");
  }
  for (const auto& [key, stronger] :
       {std::pair("max_length", "max_new_tokens"), {"min_length", "min_new_tokens"}}) {
    if (config.is_overridden(key) && config.has(key) && config.has(stronger))
      warn_of(key, message("while ", stronger, " is set"));
  }
}

GenerationOptions options_in(const Config& config) {
  GenerationOptions options;
  // `max_length` and `min_length` count the start token, and give way to the other two.
  options.max_new_tokens = config.has("max_new_tokens")
                               ? config.integer("max_new_tokens", 0)
                               : config.integer("max_length", options.max_new_tokens + 1, 2) - 1;
  options.min_new_tokens = config.integer(
      "min_new_tokens", std::max<int64_t>(config.integer("min_length", 0, 0) - 1, 0), 0);
  options.beams = config.integer("num_beams", options.beams);
  options.results = config.integer("num_return_sequences", options.results);
  // These size the key-value cache.
  const auto at_most = [&](const char* key, int64_t value, int64_t most) {
    if (value > most) config.reject(key, message("it must be at most ", most));
  };
  at_most("num_beams", options.beams, internal::limits::beams);
  at_most("num_return_sequences", options.results, internal::limits::beams);
  at_most(config.has("max_new_tokens") ? "max_new_tokens" : "max_length", options.max_new_tokens,
          internal::limits::new_tokens);
  options.length_penalty = config.number("length_penalty", options.length_penalty);
  options.stopping = stopping_in(config);
  options.no_repeat_ngram = config.integer("no_repeat_ngram_size", options.no_repeat_ngram, 0);
  options.repetition_penalty = config.number("repetition_penalty", options.repetition_penalty);
  if (options.repetition_penalty <= 0) config.reject("repetition_penalty", "it must be above 0");
  options.banned_tokens =
      internal::tokens_in(config, "suppress_tokens").value_or(options.banned_tokens);
  options.sample = config.flag("do_sample", options.sample);
  if (options.sample) {
    options.temperature = config.number("temperature", options.temperature);
    if (options.temperature <= 0) config.reject("temperature", "it must be above 0");
    options.top_k = config.integer("top_k", options.top_k, 0);
    options.top_p = config.probability("top_p", options.top_p);
  }
  if (options.results > options.beams && (!options.sample || options.beams > 1))
    config.reject("num_return_sequences",
                  "it must be at most num_beams, unless do_sample is true and num_beams is 1");
  const char* start =
      config.has("decoder_start_token_id") ? "decoder_start_token_id" : "bos_token_id";
  if (config.has(start)) options.start_token = config.integer(start, 0, 0);
  options.end_tokens = internal::tokens_in(config, "eos_token_id");
  check_the_rest(config, options);
  return options;
}

}  // namespace

bool is_generation_setting(std::string_view key) {
  const auto is_it = [&](std::string_view known) { return known == key; };
  return std::ranges::any_of(implemented, is_it) || std::ranges::any_of(harmless, is_it) ||
         std::ranges::any_of(not_implemented, [&](const auto& row) { return is_it(row.key); });
}

GenerationOptions read_generation_options(const std::filesystem::path& folder,
                                          const std::vector<std::string>& overrides) {
  std::error_code ignored;
  const std::filesystem::path file = folder / "generation_config.json";
  // A link that leads nowhere is a broken download, not an absent file.
  const bool has_file = exists(std::filesystem::symlink_status(file, ignored));
  Config config = Config::read(has_file ? file : folder / "config.json");
  for (const std::string& assignment : overrides) {
    config = config.with(assignment);
    if (const std::string key = assignment.substr(0, assignment.find('='));
        !is_generation_setting(key)) {
      fail("cannot set ", key, ": generation has no such setting; check its spelling");
    }
  }
  return options_in(config);
}

}  // namespace encore::nn
