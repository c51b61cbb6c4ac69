#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include <encore/nn/io/internal/settings.h>

/// What transformers' tokenizer files have in common.
namespace encore::io::detail {

using Tokens = std::unordered_map<int64_t, std::string>;

/// A token is saved as its text, or as an object with `content`. Null stands for no token.
std::string token_text(const Json& token, const std::string& source);

/// Adds `{token: id}`, where the id is still free.
void add_tokens(Tokens& tokens, const Json& ids, const std::string& source);
/// The same for the `added_tokens_decoder` of a `tokenizer_config.json`.
void add_tokens_by_id(Tokens& tokens, const Settings& config);

/// What `clean_up_tokenization_spaces` asks for.
std::string clean_up_spaces(std::string text);

}  // namespace encore::io::detail
