#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/text/internal/tokens.h>

namespace encore::io::detail {

std::string token_text(const Json& token, const std::string& source) {
  if (token.is_null()) return {};
  const Json& text = token.contains("content") ? token["content"] : token;
  if (!text.is_string()) fail(source, ": a token must be a string, not ", token.dump());
  return text.get<std::string>();
}

void add_tokens(Tokens& tokens, const Json& ids, const std::string& source) {
  for (const auto& [token, id] : ids.items()) {
    if (!id.is_number_unsigned()) {
      fail(source, ": the id of \"", token, "\" must be a whole number, not ", id.dump());
    }
    tokens.emplace(id.get<int64_t>(), token);
  }
}

void add_tokens_by_id(Tokens& tokens, const Settings& config) {
  const Json added = config.get("added_tokens_decoder", Json::object());
  for (const auto& [key, token] : added.items()) {
    const auto id = parse_count(key);
    if (!id) fail(config.source, ": \"", key, "\" in added_tokens_decoder must be a token's id");
    tokens.emplace(*id, token_text(token, config.source));
  }
}

std::string clean_up_spaces(std::string text) {
  for (const std::string_view spaced :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    text = replace_all(text, spaced, strip(spaced));
  }
  return text;
}

}  // namespace encore::io::detail
