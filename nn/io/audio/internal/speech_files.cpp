#include <openssl/evp.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include <encore/nn/io/audio/internal/speech_files.h>

namespace encore::io::detail {
namespace {

constexpr const char* further_key = "encore_log_mel";
constexpr const char* metaspace = "\u2581";

std::string file_of(const Json& json) { return json.dump(2) + "\n"; }

Json special_token(const std::string& content, size_t id) {
  return {{"id", id},        {"content", content},  {"single_word", false}, {"lstrip", false},
          {"rstrip", false}, {"normalized", false}, {"special", true}};
}

/// `model` describes `tokens`.
Files parakeet_files(const std::vector<std::string>& tokens, const Json& model,
                     const Json& normalizer, bool marks_first_word) {
  const Json spaces{{"type", "Metaspace"},
                    {"replacement", metaspace},
                    {"prepend_scheme", marks_first_word ? "always" : "never"},
                    {"split", true}};
  std::string blank = "<pad>";
  while (std::ranges::count(tokens, blank) > 0) blank = message("<", blank, ">");
  return {{"tokenizer.json",
           file_of({{"version", "1.0"},
                    {"added_tokens", Json::array({special_token(blank, tokens.size())})},
                    {"normalizer", normalizer},
                    {"pre_tokenizer", spaces},
                    {"decoder", spaces},
                    {"model", model}})},
          {"tokenizer_config.json", file_of({{"tokenizer_class", "ParakeetTokenizer"},
                                             {"processor_class", "ParakeetProcessor"},
                                             {"pad_token", blank}})}};
}

Json byte_pair_model(const std::vector<std::string>& tokens, const Json& merges) {
  Json ids = Json::object();
  for (size_t id = 0; id < tokens.size(); ++id) ids.emplace(tokens[id], id);
  return {{"type", "BPE"}, {"vocab", ids}, {"merges", merges}};
}

/// SentencePiece joins the neighbours that make the piece of the highest score.
Json merges_of(const SentencePiece& model) {
  std::unordered_map<std::string, size_t> ids;
  std::vector<size_t> order;
  for (size_t id = 0; id < model.pieces().size(); ++id) {
    if (model.kinds()[id] != SentencePiece::Kind::normal) continue;
    ids.emplace(model.pieces()[id], id);
    order.push_back(id);
  }
  std::ranges::stable_sort(order, std::greater(), [&](size_t id) { return model.scores()[id]; });
  Json merges = Json::array();
  for (const size_t id : order) {
    const std::string& piece = model.pieces()[id];
    for (size_t cut = 1; cut < piece.size(); ++cut) {
      if (ids.contains(piece.substr(0, cut)) && ids.contains(piece.substr(cut)))
        merges.push_back(Json::array({piece.substr(0, cut), piece.substr(cut)}));
    }
  }
  return merges;
}

Json unigram_model(const SentencePiece& model) {
  Json scored = Json::array();
  for (size_t id = 0; id < model.pieces().size(); ++id)
    scored.push_back(Json::array({model.pieces()[id], model.scores()[id]}));
  const auto unknown = std::ranges::find(model.kinds(), SentencePiece::Kind::unknown);
  return {{"type", "Unigram"},
          {"vocab", scored},
          {"unk_id", static_cast<size_t>(unknown - model.kinds().begin()) % scored.size()}};
}

std::string in_base_64(const std::string& bytes) {
  std::string text(bytes.size() / 3 * 4 + 5, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

/// Calls `visit(key, field)` for the options that transformers lacks.
void for_further_options(auto& options, const auto& visit) {
  visit("lowest_hz", options.lowest_hz);
  visit("highest_hz", options.highest_hz);
  visit("power", options.power);
  visit("log_guard", options.log_guard);
  visit("guard_is_floor", options.guard_is_floor);
  visit("normalize", options.normalize);
  visit("window", options.window);
  visit("filters", options.filters);
}

Json further_options(const LogMelOptions& options) {
  Json json;
  for_further_options(options, [&](const char* key, const auto& field) { json[key] = field; });
  return json;
}

/// Stored tables were made in single precision.
bool are_alike(const Json& a, const Json& b) {
  if (!a.is_array()) return a == b;
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](double x, double y) { return std::abs(x - y) < 1e-6; });
}

}  // namespace

Files wav2vec2_letter_files(const std::vector<std::string>& letters) {
  Json ids{{"<pad>", 0}, {"<s>", 1}, {"</s>", 2}, {"<unk>", 3}, {"|", 4}};
  for (const std::string& letter : letters) ids.emplace(letter, ids.size());
  return {{"vocab.json", file_of(ids)},
          {"tokenizer_config.json", file_of({{"tokenizer_class", "Wav2Vec2CTCTokenizer"},
                                             {"processor_class", "Wav2Vec2Processor"},
                                             {"clean_up_tokenization_spaces", false}})}};
}

Files wav2vec2_processor_files(bool uses_attention_mask) {
  return {
      {"preprocessor_config.json", file_of({{"feature_extractor_type", "Wav2Vec2FeatureExtractor"},
                                            {"processor_class", "Wav2Vec2Processor"},
                                            {"return_attention_mask", uses_attention_mask}})}};
}

Files parakeet_letter_files(const std::vector<std::string>& letters) {
  std::vector<std::string> tokens = letters;
  std::ranges::replace(tokens, " ", metaspace);
  return parakeet_files(tokens, byte_pair_model(tokens, Json::array()), nullptr, false);
}

Files parakeet_piece_files(const SentencePiece& model) {
  Json normalizer;
  if (!model.character_map().empty())
    normalizer = {{"type", "Precompiled"},
                  {"precompiled_charsmap", in_base_64(model.character_map())}};
  return parakeet_files(
      model.pieces(),
      model.has_merges() ? byte_pair_model(model.pieces(), merges_of(model)) : unigram_model(model),
      normalizer, true);
}

Files parakeet_processor_files(const LogMel& log_mel) {
  const LogMelOptions& own = log_mel.options();
  Json settings{{"feature_extractor_type", "ParakeetFeatureExtractor"},
                {"processor_class", "ParakeetProcessor"},
                {"sampling_rate", own.sample_rate},
                {"feature_size", own.mel_bins},
                {"n_fft", own.fft_size},
                {"win_length", own.window_size},
                {"hop_length", own.hop},
                {"preemphasis", own.preemphasis}};
  const LogMel usual({own.sample_rate, own.mel_bins, own.fft_size, own.window_size, own.hop});
  const Json assumed = further_options(usual.options());
  const Json wanted = further_options(own);
  for (const auto& [key, value] : wanted.items()) {
    if (!are_alike(value, assumed.at(key))) settings[further_key][key] = value;
  }
  if (settings.contains(further_key)) {
    warn(
        "transformers cannot make this model's log-mel features, so only encore will run the "
        "saved folder correctly");
  }
  return {{"preprocessor_config.json", file_of(settings)}};
}

void read_further_log_mel(const Settings& settings, LogMelOptions& options) {
  const Json given = settings.get(further_key, Json::object());
  for_further_options(options, [&](const char* key, auto& field) {
    try {
      if (given.contains(key)) given.at(key).get_to(field);
    } catch (const Json::exception&) {
      fail(settings.source, ": ", further_key, ".", key,
           " has the wrong type: save the model again");
    }
  });
}

}  // namespace encore::io::detail
