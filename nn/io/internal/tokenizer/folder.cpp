// What transformers 5 makes of a folder's tokenizer files. Its classes for DeBERTa and T5 take only
// the vocabulary from those files, and set the other stages themselves.

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include <encore/nn/internal/files.h>
#include <encore/nn/io/internal/sentencepiece.h>
#include <encore/nn/io/internal/settings.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/internal/tokenizer/description.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;

enum class Family { deberta, deberta_v2, t5, as_described };

struct KnownClass {
  std::string_view name, model_type;
  /// Where the vocabulary is if there is no `tokenizer.json`.
  const char* file;
  Family family;
};

constexpr std::array<KnownClass, 6> known_classes{{
    {"DebertaV2Tokenizer", "deberta-v2", "spm.model", Family::deberta_v2},
    {"T5Tokenizer", "t5", "spiece.model", Family::t5},
    {"DebertaTokenizer", "deberta", "vocab.json", Family::deberta},
    {"ParakeetTokenizer", "parakeet_ctc", "tokenizer.json", Family::as_described},
    {"TokenizersBackend", "", "tokenizer.json", Family::as_described},
    {"PreTrainedTokenizer", "", "tokenizer.json", Family::as_described},
}};

/// In the order in which they get ids, if the vocabulary lacks them.
constexpr std::array roles = {"bos_token", "eos_token", "unk_token", "sep_token",
                              "pad_token", "cls_token", "mask_token"};

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// Runs `read`, and names `source` in its errors.
template <class Read>
void reading(const fs::path& source, const Read& read) {
  constexpr const char* remedy = "; download the tokenizer's files again, or use another model";
  try {
    read();
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    fail(source.string(), ": ", reason.substr(reason.find("] ") + 2), remedy);
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(source.string()) != std::string_view::npos) throw;
    fail(source.string(), ": ", error.what(), remedy);
  }
}

class FolderReader {
 public:
  FolderReader(const fs::path& folder, TokenizerParts& parts)
      : folder_(folder),
        parts_(parts),
        config_(folder, "tokenizer_config.json"),
        description_(folder, "tokenizer.json"),
        class_(choose_class()) {}

  void read() {
    if (!is_described() && !is_there(folder_ / class_.file)) {
      fail(folder_.string(), " has no tokenizer.json",
           class_.family == Family::as_described ? "" : message(" or ", class_.file),
           ": save the model's tokenizer there too");
    }
    reading(config_.source, [&] { read_configured_tokens(); });
    if (!config_.values.contains("added_tokens_decoder")) read_older_token_files();
    switch (class_.family) {
      case Family::deberta:
        return read_deberta();
      case Family::deberta_v2:
        return read_deberta_v2();
      case Family::t5:
        return read_t5();
      case Family::as_described:
        return read_as_described();
    }
  }

  void read_settings() {
    parts_.splits_special_tokens = config_.get("split_special_tokens", false);
    // The clean-up would take out spaces that byte pairs kept on purpose.
    parts_.cleans_up_spaces = config_.get("clean_up_tokenization_spaces", false) && !has_merges_;
    parts_.cuts_from_left = config_.get("truncation_side", std::string()) == "left";
    const double longest = config_.get("model_max_length", config_.get("max_len", 0.0));
    if (longest >= 1 && longest <= INT32_MAX) {  // 1e30 stands for no limit
      parts_.model_max_length = static_cast<int64_t>(longest);
    }
    for (const char* name :
         {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
          "spm.model", "spiece.model", "vocab.json", "merges.txt"}) {
      std::error_code ignored;
      if (fs::exists(folder_ / name, ignored)) parts_.files.push_back(folder_ / name);
    }
  }

 private:
  bool is_described() const { return is_there(description_.source); }

  const KnownClass& choose_class() const {
    const Settings model(folder_, "config.json");
    const std::string name =
        config_.get("tokenizer_class", model.get("tokenizer_class", std::string()));
    const std::string type = model.get("model_type", std::string());
    for (const KnownClass& known : known_classes) {
      if (name == known.name || name == message(known.name, "Fast")) return known;
      if (name.empty() && !type.empty() && type == known.model_type) return known;
    }
    if (!name.empty()) {
      fail(folder_.string(), ": the tokenizer_class ", name, " is not implemented; to follow ",
           "tokenizer.json alone, set it to PreTrainedTokenizerFast in tokenizer_config.json");
    }
    for (const KnownClass& known : known_classes) {
      if (is_there(folder_ / known.file)) return known;
    }
    return known_classes.back();
  }

  static std::vector<AddedToken> special_tokens_in(const Json& list) {
    std::vector<AddedToken> tokens;
    for (const Json& token : list) tokens.push_back(read_added_token(token, true));
    return tokens;
  }

  /// A role that is null has no token, not even the class's usual one.
  void read_roles(const Json& settings) {
    for (const auto& [key, token] : settings.items()) {
      if (!key.ends_with("_token") || token.is_boolean()) continue;
      by_role_[key] = token.is_null() ? AddedToken() : read_added_token(token, true);
    }
  }

  void read_configured_tokens() {
    read_roles(config_.values);
    const Json extra = config_.values.value(
        "extra_special_tokens", config_.values.value("additional_special_tokens", Json()));
    if (extra.is_object()) read_roles(extra);
    if (extra.is_array()) configured_extra_ = special_tokens_in(extra);
    const Json by_id = config_.get("added_tokens_decoder", Json::object());
    for (const auto& [key, token] : by_id.items()) {
      const auto id = parse_count(key);
      if (!id) fail("\"", key, "\" in added_tokens_decoder is not a token's id");
      by_id_[*id] = read_added_token(token, false);
    }
  }

  void read_older_token_files() {
    const Settings special(folder_, "special_tokens_map.json"), added(folder_, "added_tokens.json");
    reading(special.source, [&] {
      read_roles(special.values);
      other_extra_ = special_tokens_in(special.get("additional_special_tokens", Json::array()));
    });
    reading(added.source, [&] {
      for (const auto& [token, id] : added.values.items()) {
        const bool is_extra = configured_extra_ &&
                              std::ranges::count(*configured_extra_, token, &AddedToken::content);
        by_id_[id] = read_added_token(token, has_role(token) || is_extra);
      }
    });
    for (auto& [id, token] : described_tokens()) by_id_[id] = std::move(token);
  }

  std::map<int64_t, AddedToken> described_tokens() const {
    std::map<int64_t, AddedToken> tokens;
    reading(description_.source, [&] {
      for (const Json& token : description_.get("added_tokens", Json::array())) {
        tokens[token.at("id")] = read_added_token(token, false);
      }
    });
    return tokens;
  }

  bool has_role(const std::string& token) const {
    return std::ranges::any_of(by_role_, [&](auto& role) { return role.second.content == token; });
  }

  void set_usual_roles(std::initializer_list<std::pair<const char*, const char*>> usual) {
    for (const auto& [role, token] : usual) by_role_.try_emplace(role, AddedToken{token});
  }

  void set_deberta_roles() {
    set_usual_roles({{"bos_token", "[CLS]"},
                     {"eos_token", "[SEP]"},
                     {"unk_token", "[UNK]"},
                     {"sep_token", "[SEP]"},
                     {"pad_token", "[PAD]"},
                     {"cls_token", "[CLS]"},
                     {"mask_token", "[MASK]"}});
  }

  /// Adds, after `tokens`, those with ids, those with roles, and then the extra ones.
  void add_tokens(std::vector<AddedToken> tokens = {}) {
    for (const auto& [id, token] : by_id_) tokens.push_back(token);
    std::set<std::string> listed;
    for (const AddedToken& token : tokens) listed.insert(token.content);
    const auto add = [&](const AddedToken& token) {
      if (!listed.contains(token.content)) tokens.push_back(token);
    };
    for (const char* role : roles) add(by_role_[role]);
    for (const auto& [role, token] : by_role_) add(token);
    for (const AddedToken& token : configured_extra_.value_or(other_extra_)) add(token);
    for (AddedToken& token : tokens) token.special = token.special || has_role(token.content);
    parts_.add_tokens(tokens);
    parts_.special_ids = {.pad = id_of("pad_token"),
                          .unknown = id_of("unk_token"),
                          .bos = id_of("bos_token"),
                          .eos = id_of("eos_token"),
                          .cls = id_of("cls_token"),
                          .sep = id_of("sep_token"),
                          .mask = id_of("mask_token")};
  }

  std::optional<int64_t> id_of(const char* role) const {
    const std::string& token = by_role_.at(role).content;
    return token.empty() ? std::nullopt : parts_.vocabulary.id(token);
  }

  Slot slot(const char* role, int64_t type = 0) const {
    const std::optional<int64_t> id = id_of(role);
    if (!id) fail(config_.source, ": ", role, " is null, but every row needs it; remove that line");
    return {.id = *id, .type = type};
  }

  /// A SentencePiece vocabulary, which is already in `parts_`.
  struct Scored {
    fs::path source;
    std::vector<double> scores;
    std::string character_map;
    std::optional<int64_t> unknown;
  };

  Scored read_scored() {
    Scored scored{.source = is_described() ? fs::path(description_.source) : folder_ / class_.file};
    if (is_described()) {
      reading(scored.source, [&] {
        const Json& file = description_.values;
        scored.scores = read_scored_vocabulary(file.at("model").at("vocab"), parts_.vocabulary);
        scored.character_map = find_character_map(file.value("normalizer", Json()));
      });
      return scored;
    }
    const SentencePiece model(internal::read_file(scored.source), scored.source.string());
    other_extra_.clear();
    for (size_t id = 0; id < model.pieces().size(); ++id) {
      using Kind = SentencePiece::Kind;
      const Kind kind = model.kinds()[id];
      parts_.vocabulary.add(model.pieces()[id], static_cast<int64_t>(id));
      if (kind == Kind::unknown) scored.unknown = id;
      if (kind == Kind::control || kind == Kind::user_defined) {
        other_extra_.push_back({.content = model.pieces()[id], .special = kind == Kind::control});
      }
    }
    scored.scores.assign(model.scores().begin(), model.scores().end());
    scored.character_map = model.character_map();
    return scored;
  }

  void set_unigram(const Scored& scored, int64_t unknown) {
    reading(scored.source, [&] {
      parts_.segmenter = segmenters::unigram(parts_.vocabulary, scored.scores, unknown, false);
    });
  }

  void read_byte_pairs() {
    has_merges_ = true;
    const auto set_merges = [&](const Json& merges) {
      parts_.segmenter = segmenters::byte_pairs(parts_.vocabulary, read_merges(merges), {});
    };
    if (is_described()) {
      return reading(description_.source, [&] {
        parts_.vocabulary = read_vocabulary(description_.values.at("model").at("vocab"));
        set_merges(description_.values.at("model").at("merges"));
      });
    }
    const Settings ids(folder_, "vocab.json");
    reading(ids.source, [&] { parts_.vocabulary = read_vocabulary(ids.values); });
    const std::string text = internal::read_file(folder_ / "merges.txt");
    Json lines = Json::array();
    for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
      end = std::min(text.find_first_of("\r\n", begin), text.size());
      const std::string line = text.substr(begin, end - begin);
      if (!line.empty() && !line.starts_with("#version")) lines.push_back(line);
    }
    reading(folder_ / "merges.txt", [&] { set_merges(lines); });
  }

  void read_deberta() {
    set_deberta_roles();
    read_byte_pairs();
    parts_.splitters = {splitters::bytes(config_.get("add_prefix_space", false), true)};
    parts_.joiner = joiners::bytes();
    add_tokens();
    const Slot cls = slot("cls_token"), sep = slot("sep_token");
    parts_.single = {cls, {.text = 0}, sep};
    parts_.pair = {cls, {.text = 0}, sep, sep, {.text = 1}, sep};
  }

  void read_deberta_v2() {
    set_deberta_roles();
    const Scored scored = read_scored();
    const std::optional<int64_t> named = id_of("unk_token");
    set_unigram(scored, named && scored.scores[*named] == 0
                            ? *named
                            : scored.unknown.value_or(config_.get("unk_id", int64_t{1})));
    if (config_.get("do_lower_case", false)) parts_.normalizers = {normalizers::lower_case()};
    parts_.normalizers.insert(
        parts_.normalizers.end(),
        {normalizers::replace(Pattern::regex(R"(\s{2,}|[\n\r\t])"), " "),
         normalizers::unicode_form(false, true), normalizers::strip(false, true)});
    if (config_.get("split_by_punct", false)) parts_.splitters = {splitters::around_punctuation()};
    const bool always = config_.values.value("add_prefix_space", Json(true)) == true;
    const SpaceMark style{.prefix = always ? SpaceMark::Prefix::always : SpaceMark::Prefix::first};
    parts_.splitters.push_back(splitters::space_marks(style));
    parts_.joiner = joiners::space_marks(style);
    add_tokens();
    const Slot cls = slot("cls_token"), sep = slot("sep_token");
    parts_.single = {cls, {.text = 0}, sep};
    parts_.pair = {cls, {.text = 0}, sep, {.text = 1, .type = 1}, slot("sep_token", 1)};
  }

  void read_t5() {
    constexpr int64_t unknown_id = 2, most_sentinels = 1 << 20;
    set_usual_roles({{"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "<pad>"}});
    Scored scored = read_scored();
    const int64_t sentinels = config_.get("extra_ids", int64_t{100});
    if (sentinels < 0 || sentinels > most_sentinels) {
      fail(config_.source, ": extra_ids must be from 0 to ", most_sentinels, ", not ", sentinels);
    }
    const auto sentinel = [](int64_t i) { return message("<extra_id_", i, ">"); };
    for (int64_t i = sentinels - 1; i >= 0 && !is_described(); --i) {
      parts_.vocabulary.add(sentinel(i), std::ssize(scored.scores));
      scored.scores.push_back(0);
    }
    const auto is_sentinel = [](auto& token) { return token.content.starts_with("<extra_id_"); };
    if (std::ranges::none_of(other_extra_, is_sentinel)) {
      for (int64_t i = 0; i < sentinels; ++i) other_extra_.push_back({sentinel(i)});
    }
    set_unigram(scored, unknown_id);
    if (!scored.character_map.empty()) {
      reading(scored.source,
              [&] { parts_.normalizers = {normalizers::character_map(scored.character_map)}; });
    }
    parts_.splitters = {splitters::at_spaces(), splitters::space_marks({})};
    parts_.joiner = joiners::space_marks({});
    add_tokens();
    const Slot eos = slot("eos_token");
    parts_.single = {{.text = 0}, eos};
    parts_.pair = {{.text = 0}, eos, {.text = 1}, eos};
  }

  void read_as_described() {
    reading(description_.source, [&] { read_stages(description_.values, parts_); });
    has_merges_ = description_.values["model"].contains("merges");
    std::vector<AddedToken> tokens;
    for (auto& [id, token] : described_tokens()) tokens.push_back(std::move(token));
    add_tokens(std::move(tokens));
  }

  const fs::path& folder_;
  TokenizerParts& parts_;
  const Settings config_, description_;
  const KnownClass& class_;
  std::map<int64_t, AddedToken> by_id_;
  std::map<std::string, AddedToken> by_role_;
  /// The special tokens that have no role. The config's list, if it has one, hides the other.
  std::optional<std::vector<AddedToken>> configured_extra_;
  std::vector<AddedToken> other_extra_;
  bool has_merges_ = false;
};

}  // namespace

void read_tokenizer(const fs::path& folder, TokenizerParts& parts) {
  FolderReader reader(folder, parts);
  reader.read();
  reader.read_settings();
}

}  // namespace encore::io::detail
