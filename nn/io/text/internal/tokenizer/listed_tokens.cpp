#include <array>
#include <set>

#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/text/internal/tokenizer/description.h>
#include <encore/nn/io/text/internal/tokenizer/listed_tokens.h>

namespace encore::io::detail {
namespace {

/// In the order in which they get ids, if the vocabulary lacks them.
constexpr std::array roles = {"bos_token", "eos_token", "unk_token", "sep_token",
                              "pad_token", "cls_token", "mask_token"};

std::vector<AddedToken> special_tokens_in(const Json& list) {
  std::vector<AddedToken> tokens;
  for (const Json& token : list) tokens.push_back(read_added_token(token, true));
  return tokens;
}

std::set<std::string> contents_of(const std::map<std::string, AddedToken>& by_role) {
  std::set<std::string> contents;
  for (const auto& [role, token] : by_role) contents.insert(token.content);
  return contents;
}

}  // namespace

ListedTokens::ListedTokens(std::filesystem::path folder, const Settings& config,
                           const Settings& description)
    : folder_(std::move(folder)), description_(description) {
  reading(config.source, [&] { read_config(config); });
  if (!config.values.contains("added_tokens_decoder")) read_older_files();
}

/// A role that is null has no token, not even the class's usual one.
void ListedTokens::read_roles(const Json& settings) {
  for (const auto& [key, token] : settings.items()) {
    if (!key.ends_with("_token") || token.is_boolean()) continue;
    by_role_[key] = token.is_null() ? AddedToken() : read_added_token(token, true);
  }
}

void ListedTokens::read_config(const Settings& config) {
  read_roles(config.values);
  const Json listed = config.values.value("extra_special_tokens",
                                          config.values.value("additional_special_tokens", Json()));
  if (listed.is_object()) read_roles(listed);
  if (listed.is_array()) configured_extra_ = special_tokens_in(listed);
  const Json by_id = config.get("added_tokens_decoder", Json::object());
  for (const auto& [key, token] : by_id.items()) {
    const auto id = parse_count(key);
    if (!id) fail("\"", key, "\" in added_tokens_decoder is not a token's id");
    by_id_[*id] = read_added_token(token, false);
  }
}

void ListedTokens::read_older_files() {
  const Settings map(folder_, "special_tokens_map.json"), added(folder_, "added_tokens.json");
  reading(map.source, [&] {
    read_roles(map.values);
    const Json newer = map.values.value("extra_special_tokens", Json());
    extra = special_tokens_in(
        newer.is_array() ? newer : map.get("additional_special_tokens", Json::array()));
  });
  std::set<std::string> special = contents_of(by_role_);
  for (const AddedToken& token : configured_extra_.value_or(std::vector<AddedToken>())) {
    special.insert(token.content);
  }
  reading(added.source, [&] {
    for (const auto& [token, id] : added.values.items()) {
      by_id_[read_id(id)] = read_added_token(token, special.contains(token));
    }
  });
  for (auto& [id, token] : described()) by_id_[id] = std::move(token);
}

std::map<int64_t, AddedToken> ListedTokens::described() const {
  std::map<int64_t, AddedToken> tokens;
  reading(description_.source, [&] {
    for (const Json& token : description_.get("added_tokens", Json::array())) {
      tokens[read_id(token.at("id"))] = read_added_token(token, false);
    }
  });
  return tokens;
}

void ListedTokens::set_usual_roles(
    std::initializer_list<std::pair<const char*, const char*>> usual) {
  for (const auto& [role, token] : usual) by_role_.try_emplace(role, AddedToken{token});
}

std::string ListedTokens::text_of(const char* role) const {
  const auto found = by_role_.find(role);
  return found == by_role_.end() ? "" : found->second.content;
}

std::optional<int64_t> ListedTokens::id_of(const char* role, const Vocabulary& vocabulary) const {
  const std::string text = text_of(role);
  return text.empty() ? std::nullopt : vocabulary.id(text);
}

void ListedTokens::add_to(TokenizerParts& parts, bool described_first) const {
  std::vector<AddedToken> tokens;
  if (described_first) {
    for (auto& [id, token] : described()) tokens.push_back(std::move(token));
  }
  for (const auto& [id, token] : by_id_) tokens.push_back(token);
  std::set<std::string> with_ids;
  for (const AddedToken& token : tokens) with_ids.insert(token.content);
  const auto add = [&](const AddedToken& token) {
    if (!with_ids.contains(token.content)) tokens.push_back(token);
  };
  for (const char* role : roles) {
    if (by_role_.contains(role)) add(by_role_.at(role));
  }
  for (const auto& [role, token] : by_role_) add(token);
  for (const AddedToken& token : configured_extra_.value_or(extra)) add(token);
  const std::set<std::string> with_roles = contents_of(by_role_);
  for (AddedToken& token : tokens) {
    token.special = token.special || with_roles.contains(token.content);
  }
  reading(folder_, [&] { parts.add_tokens(tokens); });
  parts.special_ids = {.pad = id_of("pad_token", parts.vocabulary),
                       .unknown = id_of("unk_token", parts.vocabulary),
                       .bos = id_of("bos_token", parts.vocabulary),
                       .eos = id_of("eos_token", parts.vocabulary),
                       .cls = id_of("cls_token", parts.vocabulary),
                       .sep = id_of("sep_token", parts.vocabulary),
                       .mask = id_of("mask_token", parts.vocabulary)};
}

}  // namespace encore::io::detail
