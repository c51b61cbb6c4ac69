// What transformers 5 makes of a folder's tokenizer files. Its classes for each model take only
// the vocabulary from those files, and set the other stages themselves. Here the files also give
// the normalizer, since that is the one that the model was trained with.

#include <algorithm>
#include <array>
#include <utility>

#include <encore/nn/internal/files.h>
#include <encore/nn/internal/limits.h>
#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/io/internal/settings.h>
#include <encore/nn/io/nemo/internal/nemo_file.h>
#include <encore/nn/io/text/internal/sentencepiece.h>
#include <encore/nn/io/text/internal/tokenizer/description.h>
#include <encore/nn/io/text/internal/tokenizer/listed_tokens.h>
#include <encore/nn/weights/internal/weight_files.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;
namespace limits = internal::limits;
using internal::is_there;

enum class Family { bert, roberta, xlm_roberta, deberta, deberta_v2, t5, as_described };

struct KnownClass {
  std::string_view name, model_type;
  /// Where the vocabulary is if there is no `tokenizer.json`.
  const char* file;
  Family family;
};

/// Where nothing names the class, it is the first whose file is there.
constexpr std::array<KnownClass, 10> known_classes{{
    {"DebertaV2Tokenizer", "deberta-v2", "spm.model", Family::deberta_v2},
    {"T5Tokenizer", "t5", "spiece.model", Family::t5},
    {"DebertaTokenizer", "deberta", "vocab.json", Family::deberta},
    {"TokenizersBackend", "", "tokenizer.json", Family::as_described},
    {"ParakeetTokenizer", "parakeet_ctc", "tokenizer.json", Family::as_described},
    {"RobertaTokenizer", "roberta", "merges.txt", Family::roberta},
    {"XLMRobertaTokenizer", "xlm-roberta", "sentencepiece.bpe.model", Family::xlm_roberta},
    {"BertTokenizer", "bert", "vocab.txt", Family::bert},
    {"DistilBertTokenizer", "distilbert", "vocab.txt", Family::bert},
    {"PreTrainedTokenizer", "", "tokenizer.json", Family::as_described},
}};

/// `model` is the `config.json` of the model that the tokenizer is for.
const KnownClass& class_of(const fs::path& folder, const Settings& config, const Settings& model) {
  const std::string name =
      config.get("tokenizer_class", model.get("tokenizer_class", std::string()));
  const std::string type = model.get("model_type", std::string());
  for (const KnownClass& known : known_classes) {
    if (name == known.name || name == message(known.name, "Fast")) return known;
    if (name.empty() && !type.empty() && type == known.model_type) return known;
  }
  if (!name.empty()) {
    fail(folder.string(), ": the tokenizer_class ", name, " is not implemented; to follow ",
         "tokenizer.json alone, set it to PreTrainedTokenizerFast in tokenizer_config.json");
  }
  for (const KnownClass& known : known_classes) {
    if (is_there(folder / known.file)) return known;
  }
  return known_classes.back();
}

/// The lines of a `merges.txt`, up to the first that is over the limit.
Json merge_lines(std::string_view text) {
  Json lines = Json::array();
  while (!text.empty() && std::ssize(lines) <= limits::tokens) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    if (!line.empty() && !line.starts_with("#version")) lines.push_back(line);
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return lines;
}

/// A `vocab.txt`, in which a token's line is its id.
Vocabulary vocabulary_of_lines(std::string_view text) {
  Vocabulary vocabulary;
  for (int64_t id = 0; !text.empty(); ++id) {
    const std::string_view line = text.substr(0, text.find('\n'));
    std::u32string token = to_codes(line);
    while (!token.empty() && is_space(token.back())) token.pop_back();
    vocabulary.add(to_utf8(token), id);
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return vocabulary;
}

class FolderReader {
 public:
  FolderReader(const fs::path& folder, const Settings& model, TokenizerParts& parts)
      : folder_(folder),
        parts_(parts),
        config_(folder, "tokenizer_config.json"),
        description_(folder, "tokenizer.json"),
        class_(class_of(folder, config_, model)),
        listed_(folder, config_, description_) {}

  void read() {
    if (!is_described() && !is_there(folder_ / class_.file)) {
      fail(folder_.string(), " has no tokenizer.json",
           class_.family == Family::as_described ? "" : message(" or ", class_.file),
           ": save the model's tokenizer there too");
    }
    if (!config_.get("fast_tokenizer_files", Json::array()).empty()) {
      fail(config_.source, ": fast_tokenizer_files is not implemented: rename the newest of those ",
           "to tokenizer.json, and remove this key");
    }
    switch (class_.family) {
      case Family::bert:
        return read_bert();
      case Family::roberta:
        return read_roberta();
      case Family::xlm_roberta:
        return read_xlm_roberta();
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
    parts_.folder = folder_;
    parts_.class_name = class_.name;
    parts_.splits_special_tokens = config_.get("split_special_tokens", false);
    // The clean-up would take out spaces that byte pairs kept on purpose.
    parts_.cleans_up_spaces =
        config_.get("clean_up_tokenization_spaces", false) &&
        (!has_merges_ ||
         config_.get("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
                     false));
    const bool is_saved_left =
        description_.get("truncation", Json::object()).value("direction", Json()) == "Left";
    parts_.cuts_from_left =
        config_.get("truncation_side", std::string(is_saved_left ? "left" : "")) == "left";
    const bool is_untyped = class_.name == "DistilBertTokenizer" ||
                            config_.get("tokenizer_class", std::string()) == "TokenizersBackend";
    const Json inputs = config_.get("model_input_names",
                                    is_untyped ? Json::array() : Json::array({"token_type_ids"}));
    parts_.gives_token_types = std::count(inputs.begin(), inputs.end(), "token_type_ids") > 0;
    const double longest = config_.get("model_max_length", config_.get("max_len", 0.0));
    if (longest >= 1 && longest <= INT32_MAX) {  // 1e30 stands for no limit
      parts_.model_max_length = static_cast<int64_t>(longest);
    }
    for (const char* name : file_groups::tokenizer) {
      std::error_code ignored;
      if (fs::exists(folder_ / name, ignored)) parts_.files.push_back(folder_ / name);
    }
  }

 private:
  bool is_described() const { return is_there(description_.source); }

  Json described_normalizer() const { return description_.values.value("normalizer", Json()); }

  /// Adds the normalizer of `tokenizer.json`. Returns false if there is none.
  bool add_described_normalizers() {
    reading(description_.source, [&] {
      for (Normalizer& one : read_normalizers(described_normalizer()))
        parts_.normalizers.push_back(std::move(one));
    });
    return !described_normalizer().is_null();
  }

  int64_t configured_number(const char* key, int64_t fallback, int64_t most) const {
    const double number = config_.get(key, static_cast<double>(fallback));
    if (number < 0 || number > static_cast<double>(most)) {
      fail(config_.source, ": ", key, " must be from 0 to ", most, ", not ", number);
    }
    return static_cast<int64_t>(number);
  }

  void set_roberta_roles() {
    listed_.set_usual_roles({{"bos_token", "<s>"},
                             {"eos_token", "</s>"},
                             {"unk_token", "<unk>"},
                             {"sep_token", "</s>"},
                             {"pad_token", "<pad>"},
                             {"cls_token", "<s>"},
                             {"mask_token", "<mask>"}});
  }

  void set_deberta_roles() {
    set_bert_roles();
    listed_.set_usual_roles({{"bos_token", "[CLS]"}, {"eos_token", "[SEP]"}});
  }

  void set_bert_roles() {
    listed_.set_usual_roles({{"unk_token", "[UNK]"},
                             {"sep_token", "[SEP]"},
                             {"pad_token", "[PAD]"},
                             {"cls_token", "[CLS]"},
                             {"mask_token", "[MASK]"}});
  }

  std::optional<int64_t> id_of(const char* role) const {
    return listed_.id_of(role, parts_.vocabulary);
  }

  int64_t needed_id(const char* role) const {
    const std::optional<int64_t> id = id_of(role);
    if (!id) fail(config_.source, ": ", role, " is null, but every row needs it; remove that line");
    return *id;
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
        scored.scores =
            read_scored_vocabulary(description_.values.at("model").at("vocab"), parts_.vocabulary);
      });
      return scored;
    }
    const SentencePiece model(internal::read_model_file(scored.source), scored.source.string());
    listed_.extra.clear();
    for (size_t id = 0; id < model.pieces().size(); ++id) {
      using Kind = SentencePiece::Kind;
      const Kind kind = model.kinds()[id];
      parts_.vocabulary.add(model.pieces()[id], static_cast<int64_t>(id));
      if (kind == Kind::unknown) scored.unknown = id;
      if (kind == Kind::control || kind == Kind::user_defined) {
        listed_.extra.push_back({.content = model.pieces()[id], .special = kind == Kind::control});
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

  void add_character_map(const Scored& scored) {
    if (scored.character_map.empty()) return;
    reading(scored.source, [&] {
      parts_.normalizers.push_back(normalizers::character_map(scored.character_map));
    });
  }

  /// The stages that T5 and XLM-RoBERTa share.
  void set_sentencepiece(const Scored& scored, int64_t unknown_id, SpaceMark style) {
    set_unigram(scored, unknown_id);
    if (!add_described_normalizers()) add_character_map(scored);
    parts_.splitters = {splitters::at_spaces(), splitters::space_marks(style)};
    parts_.joiner = joiners::space_marks(style);
    listed_.add_to(parts_);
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
    const Json lines = merge_lines(internal::read_model_file(folder_ / "merges.txt"));
    reading(folder_ / "merges.txt", [&] { set_merges(lines); });
  }

  void read_deberta() {
    set_deberta_roles();
    read_byte_pairs();
    add_described_normalizers();
    parts_.splitters = {splitters::bytes(config_.get("add_prefix_space", false), true)};
    parts_.joiner = joiners::bytes();
    listed_.add_to(parts_);
    parts_.set_templates(needed_id("cls_token"), needed_id("sep_token"),
                         PairLayout::two_separators);
  }

  void read_roberta() {
    set_roberta_roles();
    read_deberta();
    parts_.trims_offsets = config_.get("trim_offsets", true);
    parts_.adds_first_space = config_.get("add_prefix_space", false);
  }

  /// `tokenizer_config.json` overrides the settings of a lone `BertNormalizer`, as it does in
  /// transformers.
  void set_bert_normalizers() {
    const Json described = described_normalizer();
    const bool is_berts = described.contains("type") && described["type"] == "BertNormalizer";
    if (!is_berts && add_described_normalizers()) return;
    const auto is_on = [&](const char* key, bool usual) {
      return described.contains(key) && described[key].is_boolean() ? described[key] == true
                                                                    : usual;
    };
    normalizers::BertRules rules{
        .cleans = is_on("clean_text", true),
        .isolates_ideographs =
            config_.get("tokenize_chinese_chars", is_on("handle_chinese_chars", true)),
        .lower_case = config_.get("do_lower_case", is_on("lowercase", true))};
    rules.strips_accents = config_.get("strip_accents", is_on("strip_accents", rules.lower_case));
    parts_.normalizers = normalizers::bert(rules);
  }

  void read_bert() {
    set_bert_roles();
    const fs::path source = is_described() ? fs::path(description_.source) : folder_ / class_.file;
    const std::string lines = is_described() ? "" : internal::read_model_file(source);
    const segmenters::WordPieceRules pieces;
    reading(source, [&] {
      parts_.vocabulary = is_described()
                              ? read_vocabulary(description_.values.at("model").at("vocab"))
                              : vocabulary_of_lines(lines);
      parts_.segmenter =
          segmenters::word_pieces(parts_.vocabulary, listed_.text_of("unk_token"), pieces);
    });
    set_bert_normalizers();
    parts_.splitters = {splitters::at_spaces(), splitters::around_punctuation()};
    parts_.joiner = joiners::word_pieces(pieces.prefix, true);
    parts_.continuation_prefix = pieces.prefix;
    listed_.add_to(parts_);
    parts_.set_templates(needed_id("cls_token"), needed_id("sep_token"), PairLayout::typed);
  }

  void read_xlm_roberta() {
    constexpr int64_t unknown_id = 3;
    set_roberta_roles();
    Scored scored = read_scored();
    if (!is_described()) {
      // The model's ids are not SentencePiece's: four special tokens replace its first three.
      const Vocabulary pieces = std::exchange(parts_.vocabulary, {});
      const std::vector<double> scores = std::exchange(scored.scores, {});
      const auto add = [&](const std::string& token, double score) {
        parts_.vocabulary.add(token, std::ssize(scored.scores));
        scored.scores.push_back(score);
      };
      for (const char* role : {"bos_token", "pad_token", "eos_token", "unk_token"})
        add(listed_.text_of(role), 0);
      for (int64_t id = 3; id < std::ssize(scores); ++id)
        add(pieces.token(id).value_or(""), scores[id]);
      add(listed_.text_of("mask_token"), 0);
    }
    const bool always = config_.values.value("add_prefix_space", Json(true)) == true;
    set_sentencepiece(scored, unknown_id,
                      {.prefix = always ? SpaceMark::Prefix::always : SpaceMark::Prefix::never});
    parts_.set_templates(needed_id("bos_token"), needed_id("eos_token"),
                         PairLayout::two_separators);
  }

  void read_deberta_v2() {
    set_deberta_roles();
    const Scored scored = read_scored();
    const std::optional<int64_t> named = id_of("unk_token");
    set_unigram(scored,
                named && scored.scores[*named] == 0
                    ? *named
                    : scored.unknown.value_or(configured_number("unk_id", 1, limits::tokens)));
    if (config_.get("do_lower_case", false)) parts_.normalizers = {normalizers::lower_case()};
    if (!add_described_normalizers()) {
      add_character_map(scored);
      parts_.normalizers.insert(
          parts_.normalizers.end(),
          {normalizers::replace(Pattern::regex(R"(\s{2,}|[\n\r\t])"), " "),
           normalizers::unicode_form(false, true), normalizers::strip(false, true)});
    }
    if (config_.get("split_by_punct", false)) parts_.splitters = {splitters::around_punctuation()};
    const bool always = config_.values.value("add_prefix_space", Json(true)) == true;
    const SpaceMark style{.prefix = always ? SpaceMark::Prefix::always : SpaceMark::Prefix::first};
    parts_.splitters.push_back(splitters::space_marks(style));
    parts_.joiner = joiners::space_marks(style);
    listed_.add_to(parts_);
    parts_.set_templates(needed_id("cls_token"), needed_id("sep_token"), PairLayout::typed);
  }

  void read_t5() {
    constexpr int64_t unknown_id = 2;
    listed_.set_usual_roles(
        {{"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "<pad>"}});
    Scored scored = read_scored();
    const int64_t sentinels = configured_number("extra_ids", 100, limits::sentinels);
    const auto sentinel = [](int64_t i) { return message("<extra_id_", i, ">"); };
    reading(scored.source, [&] {
      for (int64_t i = sentinels - 1; i >= 0 && !is_described(); --i) {
        parts_.vocabulary.add(sentinel(i), std::ssize(scored.scores));
        scored.scores.push_back(0);
      }
    });
    const auto is_sentinel = [](auto& token) { return token.content.starts_with("<extra_id_"); };
    if (std::ranges::none_of(listed_.extra, is_sentinel)) {
      for (int64_t i = 0; i < sentinels; ++i) listed_.extra.push_back({sentinel(i)});
    }
    set_sentencepiece(scored, unknown_id, {});
    const Slot eos{.id = needed_id("eos_token")};
    parts_.single = {{.text = 0}, eos};
    parts_.pair = {{.text = 0}, eos, {.text = 1}, eos};
  }

  void read_as_described() {
    reading(description_.source, [&] { read_stages(description_.values, parts_); });
    has_merges_ = description_.values["model"].contains("merges");
    listed_.add_to(parts_, true);
  }

  const fs::path& folder_;
  TokenizerParts& parts_;
  const Settings config_, description_;
  const KnownClass& class_;
  ListedTokens listed_;
  bool has_merges_ = false;
};

}  // namespace

void read_tokenizer(const fs::path& model, TokenizerParts& parts) {
  const ModelFiles files(model);
  const fs::path& folder = files.with(file_groups::tokenizer);
  FolderReader reader(
      folder, Settings(is_nemo(files.base()) ? folder : files.base(), "config.json"), parts);
  reader.read();
  reader.read_settings();
}

}  // namespace encore::io::detail
