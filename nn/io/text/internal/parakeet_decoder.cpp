#include <algorithm>

#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/text/internal/ctc_decoders.h>
#include <encore/nn/io/text/internal/tokens.h>
#include <encore/nn/weights/config.h>

namespace encore::io::detail {
namespace {

Tokens read_tokens(const Settings& file) {
  Tokens tokens;
  for (const Json& token : file.get("added_tokens", Json::array())) {
    const std::string text = token_text(token, file.source);
    add_tokens(tokens, {{text, token.contains("id") ? token["id"] : Json()}}, file.source);
  }
  const Json vocabulary = file.get("model", Json::object()).value("vocab", Json());
  if (!vocabulary.is_structured())
    fail(file.source, " has no model.vocab: save the tokenizer again");
  if (vocabulary.is_object()) {
    add_tokens(tokens, vocabulary, file.source);
    return tokens;
  }
  int64_t id = 0;
  for (const Json& entry : vocabulary) {  // a unigram model lists [piece, score]
    tokens.emplace(id++,
                   token_text(entry.is_array() && !entry.empty() ? entry[0] : entry, file.source));
  }
  return tokens;
}

class ParakeetDecoder : public CtcDecoder {
 public:
  explicit ParakeetDecoder(const std::filesystem::path& folder) {
    const Settings file(folder, "tokenizer.json");
    if (file.values.empty()) {
      fail(file.source,
           " is missing or empty: transcribing needs a model saved with its tokenizer");
    }
    const nn::Config steps = nn::Config::parse(file.values.dump(), file.source);
    if (steps.text("decoder.type", "") != "Metaspace") {
      steps.reject("decoder.type",
                   "only Metaspace is implemented; use a tokenizer converted from SentencePiece");
    }
    space_ = steps.text("decoder.replacement", "\u2581");
    if (space_.empty()) steps.reject("decoder.replacement", "it must be one character");
    drops_first_space_ = steps.text("decoder.prepend_scheme", "always") != "never" &&
                         steps.flag("decoder.add_prefix_space", true);

    Settings config(folder, "tokenizer_config.json");
    tokens_ = read_tokens(file);
    add_tokens_by_id(tokens_, config);
    if (!config.values.contains("added_tokens_decoder")) {
      config.values.update(Settings(folder, "special_tokens_map.json").values);
    }
    find_blank(config);
    clean_up_spaces_ =
        config.get("clean_up_tokenization_spaces", false) &&
        (steps.text("model.type", "") != "BPE" ||
         config.get("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
                    false));
  }

  int64_t size() const override { return std::ssize(tokens_); }
  int64_t blank_id() const override { return blank_; }

  std::string decode(std::span<const int64_t> frame_ids) const override {
    std::string text;
    bool drops_space = drops_first_space_;
    for (const int64_t id : collapse(frame_ids, blank_)) {
      const auto token = tokens_.find(id);
      if (token == tokens_.end()) continue;
      text += replace_all(token->second, space_, drops_space ? "" : " ");
      drops_space = false;
    }
    return clean_up_spaces_ ? clean_up_spaces(text) : text;
  }

 private:
  /// The blank is the pad token, which takes the next id if no file numbers it.
  void find_blank(const Settings& config) {
    const std::string pad = token_text(config.values.value("pad_token", Json()), config.source);
    if (pad.empty()) fail(config.source, " has no pad_token: set it to the CTC blank's token");
    const auto found = std::ranges::find(tokens_, pad, &Tokens::value_type::second);
    blank_ = found != tokens_.end() ? found->first : std::ssize(tokens_);
    tokens_.emplace(blank_, pad);
  }

  Tokens tokens_;
  std::string space_;
  int64_t blank_ = 0;
  bool drops_first_space_, clean_up_spaces_;
};

}  // namespace

std::shared_ptr<const CtcDecoder> parakeet_decoder(const std::filesystem::path& folder) {
  return std::make_shared<ParakeetDecoder>(folder);
}

}  // namespace encore::io::detail
