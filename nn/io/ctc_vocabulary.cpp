#include <set>

#include <encore/nn/io/ctc_vocabulary.h>
#include <encore/nn/io/internal/settings.h>
#include <encore/nn/io/internal/text.h>

namespace encore::io {
namespace {

namespace fs = std::filesystem;
using detail::Json;
using detail::Settings;
using Tokens = std::unordered_map<int64_t, std::string>;

/// A token is saved as its text, or as an object with `content`. Null stands for no token.
std::string token_text(const Json& token, const std::string& source) {
  if (token.is_null()) return {};
  const Json& text = token.contains("content") ? token["content"] : token;
  if (!text.is_string()) fail(source, ": a token must be a string, not ", token.dump());
  return text.get<std::string>();
}

/// Adds `{token: id}`, where the id is still free.
void add_tokens(Tokens& tokens, const Json& ids, const std::string& source) {
  for (const auto& [token, id] : ids.items()) {
    if (!id.is_number_unsigned()) {
      fail(source, ": the id of \"", token, "\" must be a whole number, not ", id.dump());
    }
    tokens.emplace(id.get<int64_t>(), token);
  }
}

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

void add_tokens_by_id(Tokens& tokens, const Settings& config) {
  const Json added = config.get("added_tokens_decoder", Json::object());
  for (const auto& [key, token] : added.items()) {
    const auto id = detail::parse_count(key);
    if (!id) fail(config.source, ": \"", key, "\" in added_tokens_decoder must be a token's id");
    tokens.emplace(*id, token_text(token, config.source));
  }
}

}  // namespace

CtcVocabulary::CtcVocabulary(const fs::path& model_folder) {
  Settings config(model_folder, "tokenizer_config.json");
  const std::string kind = config.get("tokenizer_class", std::string("Wav2Vec2CTCTokenizer"));
  if (kind != "Wav2Vec2CTCTokenizer" && kind != "Wav2Vec2Tokenizer") {
    fail(config.source, ": tokenizer_class ", kind, " is not implemented; use a model with a ",
         "Wav2Vec2CTCTokenizer");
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

std::string CtcVocabulary::decode(std::span<const int64_t> frame_ids) const {
  std::string text;
  const std::string* previous = &blank_;
  for (const int64_t id : frame_ids) {
    const auto found = tokens_.find(id);
    const std::string& token = found == tokens_.end() ? unknown_ : found->second;
    if (token != *previous && token != blank_) text += token == word_delimiter_ ? space_ : token;
    previous = &token;
  }
  text = std::string(detail::strip(text));
  if (lower_case_) text = detail::lower_case(text);
  if (clean_up_spaces_) {
    for (const std::string_view spaced :
         {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
      text = detail::replace_all(text, spaced, detail::strip(spaced));
    }
  }
  return text;
}

}  // namespace encore::io
