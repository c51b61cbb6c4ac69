#include <set>

#include <encore/nn/io/text/internal/wav2vec2_tokens.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;

Tokens read_vocab_file(const fs::path& folder, const Settings& config) {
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

}  // namespace

Wav2Vec2Tokens::Wav2Vec2Tokens(const fs::path& model_folder) {
  Settings config(model_folder, "tokenizer_config.json");
  const std::string kind = config.get("tokenizer_class", std::string("Wav2Vec2CTCTokenizer"));
  if (kind != "Wav2Vec2CTCTokenizer" && kind != "Wav2Vec2Tokenizer") {
    fail(config.source, ": tokenizer_class ", kind, " is not implemented; use a model with a ",
         "Wav2Vec2CTCTokenizer or a ParakeetTokenizer");
  }
  tokens = read_vocab_file(model_folder, config);
  if (config.values.contains("added_tokens_decoder")) {
    add_tokens_by_id(tokens, config);
  } else {  // transformers reads the two older files only in this case
    config.values.update(Settings(model_folder, "special_tokens_map.json").values);
    const Settings added(model_folder, "added_tokens.json");
    add_tokens(tokens, added.values, added.source);
  }

  // Special tokens that no file numbers take the next ids, in the order below.
  std::set<std::string> known;
  for (const auto& [id, token] : tokens) known.insert(token);
  const auto special = [&](const char* key, const char* fallback) {
    std::string token = token_text(config.values.value(key, Json(fallback)), config.source);
    if (!token.empty() && known.insert(token).second) tokens.emplace(known.size() - 1, token);
    return token;
  };
  special("bos_token", "<s>");
  special("eos_token", "</s>");
  unknown = special("unk_token", "<unk>");
  blank = special("pad_token", "<pad>");
  word_delimiter = special("word_delimiter_token", "|");

  space = config.get("replace_word_delimiter_char", std::string(" "));
  lowers_case = config.get("do_lower_case", false);
  cleans_up_spaces = config.get("clean_up_tokenization_spaces", false);
}

}  // namespace encore::io::detail
