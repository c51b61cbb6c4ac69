#include <set>

#include <encore/nn/io/internal/ctc_decoders.h>
#include <encore/nn/io/internal/settings.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/internal/tokens.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;

Tokens read_vocabulary(const fs::path& folder, const Settings& config) {
  const Settings file(folder, "vocab.json");
  if (file.values.empty()) {
    fail(file.source, " is missing or empty: transcribing needs a model that was fine-tuned for ",
         "CTC and saved with its tokenizer");
  }
  const std::string language = config.get("target_lang", std::string());
  const bool nested = !language.empty() || file.values.front().is_object();
  if (nested && !(file.values.contains(language) && file.values[language].is_object())) {
    fail(file.source, " has no vocabulary for target_lang \"", language, "\": set it in ",
         config.source, " to one of the file's languages");
  }
  Tokens tokens;
  add_tokens(tokens, nested ? file.values[language] : file.values, file.source);
  return tokens;
}

class Wav2Vec2Decoder : public CtcDecoder {
 public:
  explicit Wav2Vec2Decoder(const fs::path& model_folder);
  int64_t size() const override { return std::ssize(tokens_); }
  std::string decode(std::span<const int64_t> frame_ids) const override;

 private:
  Tokens tokens_;
  std::string blank_, unknown_, word_delimiter_, space_;
  bool lower_case_, clean_up_spaces_;
};

Wav2Vec2Decoder::Wav2Vec2Decoder(const fs::path& model_folder) {
  Settings config(model_folder, "tokenizer_config.json");
  const std::string kind = config.get("tokenizer_class", std::string("Wav2Vec2CTCTokenizer"));
  if (kind != "Wav2Vec2CTCTokenizer" && kind != "Wav2Vec2Tokenizer") {
    fail(config.source, ": tokenizer_class ", kind, " is not implemented; use a model with a ",
         "Wav2Vec2CTCTokenizer or a ParakeetTokenizer");
  }
  tokens_ = read_vocabulary(model_folder, config);
  if (config.values.contains("added_tokens_decoder")) {
    add_tokens_by_id(tokens_, config);
  } else {  // transformers reads the two older files only in this case
    config.values.update(Settings(model_folder, "special_tokens_map.json").values);
    const Settings added(model_folder, "added_tokens.json");
    add_tokens(tokens_, added.values, added.source);
  }

  // Special tokens that no file numbers take the next ids, in the order below.
  std::set<std::string> known;
  for (const auto& [id, token] : tokens_) known.insert(token);
  const auto special = [&](const char* key, const char* fallback) {
    std::string token = token_text(config.values.value(key, Json(fallback)), config.source);
    if (!token.empty() && known.insert(token).second) tokens_.emplace(known.size() - 1, token);
    return token;
  };
  special("bos_token", "<s>");
  special("eos_token", "</s>");
  unknown_ = special("unk_token", "<unk>");
  blank_ = special("pad_token", "<pad>");
  word_delimiter_ = special("word_delimiter_token", "|");

  space_ = config.get("replace_word_delimiter_char", std::string(" "));
  lower_case_ = config.get("do_lower_case", false);
  clean_up_spaces_ = config.get("clean_up_tokenization_spaces", false);
}

std::string Wav2Vec2Decoder::decode(std::span<const int64_t> frame_ids) const {
  std::string text;
  const std::string* previous = &blank_;
  for (const int64_t id : frame_ids) {
    const auto found = tokens_.find(id);
    const std::string& token = found == tokens_.end() ? unknown_ : found->second;
    if (token != *previous && token != blank_) text += token == word_delimiter_ ? space_ : token;
    previous = &token;
  }
  text = std::string(strip(text));
  if (lower_case_) text = lower_case(text);
  return clean_up_spaces_ ? clean_up_spaces(text) : text;
}

}  // namespace

std::shared_ptr<const CtcDecoder> wav2vec2_decoder(const fs::path& folder) {
  return std::make_shared<Wav2Vec2Decoder>(folder);
}

}  // namespace encore::io::detail
