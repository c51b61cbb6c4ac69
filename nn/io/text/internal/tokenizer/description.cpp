#include <openssl/evp.h>

#include <encore/core/error.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/internal/limits.h>
#include <encore/nn/io/text/internal/tokenizer/description.h>

namespace encore::io::detail {
namespace {

namespace limits = internal::limits;

/// Null if it is absent.
Json member(const Json& object, const char* key) { return object.value(key, Json()); }

std::string type_of(const Json& stage) { return stage.at("type"); }

[[noreturn]] void not_implemented(const char* stage, const std::string& which) {
  fail("the ", stage, " ", internal::printable(which), " is not implemented");
}

void check_steps(size_t count, const char* what) {
  if (count > limits::tokenizer_steps) fail("it has over ", limits::tokenizer_steps, " ", what);
}

/// The stages in a stage that may be null or a `Sequence`.
std::vector<Json> steps_of(const Json& stage, const char* list) {
  if (stage.is_null()) return {};
  if (type_of(stage) != "Sequence") return std::vector<Json>(1, stage);
  std::vector<Json> steps;
  for (const Json& inner : stage.at(list)) {
    for (Json& step : steps_of(inner, list)) steps.push_back(std::move(step));
    check_steps(steps.size(), list);
  }
  return steps;
}

std::string character_map_of(const Json& step) {
  const Json& value = step.at("precompiled_charsmap");
  const std::string base64 = value.is_null() ? "" : value.get<std::string>();
  std::string bytes(base64.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(base64.data()),
                                   static_cast<int>(base64.size()));
  if (size < 0) fail("precompiled_charsmap is not in base 64");
  bytes.resize(size);
  return bytes;
}

Normalizer read_normalizer(const Json& step) {
  const std::string type = type_of(step);
  if (type == "Lowercase") return normalizers::lower_case();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return normalizers::unicode_form(type[2] == 'K', type.back() == 'C');
  }
  if (type == "Strip") return normalizers::strip(step.at("strip_left"), step.at("strip_right"));
  if (type == "StripAccents") return normalizers::strip_marks();
  if (type == "Nmt") return normalizers::nmt();
  if (type == "Prepend") return normalizers::prepend(step.at("prepend").get<std::string>());
  if (type == "Precompiled") return normalizers::character_map(character_map_of(step));
  if (type != "Replace") not_implemented("normalizer", type);
  const Json& pattern = step.at("pattern");
  return normalizers::replace(pattern.contains("Regex")
                                  ? Pattern::regex(pattern["Regex"].get<std::string>())
                                  : Pattern::literal(pattern.at("String").get<std::string>()),
                              step.at("content").get<std::string>());
}

std::vector<Normalizer> read_bert_normalizer(const Json& step) {
  normalizers::BertRules rules{step.at("clean_text"), step.at("handle_chinese_chars"),
                               step.at("lowercase")};
  if (!member(step, "strip_accents").is_null())
    rules.strips_accents = step["strip_accents"].get<bool>();
  return normalizers::bert(rules);
}

SpaceMark read_space_mark(const Json& step) {
  const std::u32string mark = to_codes(step.at("replacement").get<std::string>());
  if (mark.size() != 1) fail("the replacement of Metaspace must be one character");
  const std::string scheme =
      step.value("prepend_scheme", member(step, "add_prefix_space") == false ? "never" : "always");
  SpaceMark style{.mark = mark[0], .splits = member(step, "split") != false};
  if (scheme == "first") {
    style.prefix = SpaceMark::Prefix::first;
  } else if (scheme == "never") {
    style.prefix = SpaceMark::Prefix::never;
  } else if (scheme != "always") {
    not_implemented("prepend_scheme", scheme);
  }
  return style;
}

Splitter read_splitter(const Json& step) {
  const std::string type = type_of(step);
  if (type == "WhitespaceSplit") return splitters::at_spaces();
  if (type == "Metaspace") return splitters::space_marks(read_space_mark(step));
  if (type == "ByteLevel") {
    return splitters::bytes(step.at("add_prefix_space"), step.value("use_regex", true));
  }
  if (type != "Punctuation") not_implemented("pre_tokenizer", type);
  const std::string behavior = step.value("behavior", "Isolated");
  if (behavior != "Isolated") not_implemented("Punctuation behavior", behavior);
  return splitters::around_punctuation();
}

Joiner read_joiner(const Json& decoder) {
  if (decoder.is_null()) return joiners::with_spaces();
  const std::string type = type_of(decoder);
  if (type == "Metaspace") return joiners::space_marks(read_space_mark(decoder));
  if (type == "WordPiece")
    return joiners::word_pieces(decoder.value("prefix", "##"), decoder.value("cleanup", true));
  if (type != "ByteLevel") not_implemented("decoder", type);
  return joiners::bytes();
}

void read_model(const Json& model, TokenizerParts& parts) {
  const std::string type = model.value("type", model.contains("merges")   ? "BPE"
                                               : model.contains("unk_id") ? "Unigram"
                                                                          : "WordPiece");
  if (type == "Unigram") {
    std::vector<double> scores = read_scored_vocabulary(model.at("vocab"), parts.vocabulary);
    parts.segmenter =
        segmenters::unigram(parts.vocabulary, std::move(scores), read_id(model.at("unk_id")),
                            model.value("byte_fallback", false));
    return;
  }
  if (type == "WordPiece") {
    const segmenters::WordPieceRules rules{
        model.value("continuing_subword_prefix", "##"),
        read_id(model.value("max_input_chars_per_word", Json(100U)))};
    parts.vocabulary = read_vocabulary(model.at("vocab"));
    parts.segmenter = segmenters::word_pieces(parts.vocabulary, model.at("unk_token"), rules);
    parts.continuation_prefix = rules.prefix;
    return;
  }
  if (type != "BPE") not_implemented("model", type);
  for (const char* setting :
       {"dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"}) {
    const Json value = member(model, setting);
    if (!value.is_null() && value != false && value != 0 && value != Json("")) {
      not_implemented("BPE setting", setting);
    }
  }
  parts.vocabulary = read_vocabulary(model.at("vocab"));
  const Json unknown = member(model, "unk_token");
  parts.segmenter = segmenters::byte_pairs(
      parts.vocabulary, read_merges(model.at("merges")),
      {unknown.is_null() ? std::nullopt : parts.vocabulary.id(unknown),
       member(model, "fuse_unk") == true, member(model, "byte_fallback") == true});
}

std::vector<Slot> read_template(const Json& processor, const char* which) {
  std::vector<Slot> slots;
  for (const Json& item : processor.at(which)) {
    const bool is_text = item.contains("Sequence");
    const Json& slot = item.at(is_text ? "Sequence" : "SpecialToken");
    const std::string name = slot.at("id");
    const int64_t type = read_id(slot.at("type_id"));
    if (is_text) {
      slots.push_back({.text = name == "A" ? 0 : 1, .type = type});
    } else {
      for (const Json& id : processor.at("special_tokens").at(name).at("ids")) {
        slots.push_back({.id = read_id(id), .type = type});
      }
    }
    check_steps(slots.size(), "places in a template");
  }
  return slots;
}

void read_templates(const Json& processor, TokenizerParts& parts) {
  parts.single = {{.text = 0}};
  parts.pair = {{.text = 0}, {.text = 1, .type = 1}};
  for (const Json& step : steps_of(processor, "processors")) {
    const std::string type = type_of(step);
    if (type == "TemplateProcessing") {
      parts.single = read_template(step, "single");
      parts.pair = read_template(step, "pair");
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      parts.set_templates(
          read_id(step.at("cls").at(1)), read_id(step.at("sep").at(1)),
          type == "BertProcessing" ? PairLayout::typed : PairLayout::two_separators);
    } else if (type != "ByteLevel") {
      not_implemented("post_processor", type);
    }
    if (type == "ByteLevel" || type == "RobertaProcessing") {
      parts.trims_offsets = step.value("trim_offsets", true);
      parts.adds_first_space = step.value("add_prefix_space", true);
    }
  }
}

}  // namespace

void reading(const std::filesystem::path& source, const std::function<void()>& read) {
  constexpr const char* remedy = "; download the tokenizer's files again, or use another model";
  try {
    read();
  } catch (const Json::exception& error) {
    fail(source.string(), ": ", internal::reason_of(error), remedy);
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(source.string())) throw;
    fail(source.string(), ": ", error.what(), remedy);
  }
}

int64_t read_id(const Json& id) {
  if (!id.is_number_unsigned() || id.get<uint64_t>() >= limits::tokens) {
    fail(internal::printable(id.dump()), " is not a token's id, from 0 to ", limits::tokens - 1);
  }
  return id;
}

AddedToken read_added_token(const Json& token, bool special) {
  if (!token.is_object()) return {.content = token, .special = special, .normalized = !special};
  special = special || token.value("special", false);
  return {.content = token.at("content"),
          .special = special,
          .normalized = token.value("normalized", !special),
          .lstrip = token.value("lstrip", false),
          .rstrip = token.value("rstrip", false),
          .single_word = token.value("single_word", false)};
}

Vocabulary read_vocabulary(const Json& ids) {
  if (!ids.is_object() || ids.empty())
    fail("the vocabulary does not map tokens to ids, as BPE's and WordPiece's do");
  Vocabulary vocabulary;
  for (const auto& [token, id] : ids.items()) vocabulary.add(token, read_id(id));
  return vocabulary;
}

std::vector<double> read_scored_vocabulary(const Json& tokens, Vocabulary& vocabulary) {
  if (!tokens.is_array())
    fail("the vocabulary is not a list of tokens and scores, as Unigram's is");
  std::vector<double> scores;
  for (const Json& token : tokens) {
    vocabulary.add(token.at(0), std::ssize(scores));
    scores.push_back(token.at(1));
  }
  return scores;
}

segmenters::Merges read_merges(const Json& merges) {
  segmenters::Merges result;
  for (const Json& merge : merges) {
    if (std::ssize(result) == limits::tokens) fail("it has over ", limits::tokens, " merges");
    if (merge.is_array()) {
      result.emplace_back(merge.at(0), merge.at(1));
      continue;
    }
    const std::string text = merge;
    const size_t space = text.find(' ');
    if (space == std::string::npos) fail("merge ", result.size() + 1, " is not two tokens");
    result.emplace_back(text.substr(0, space), text.substr(space + 1));
  }
  return result;
}

std::vector<Normalizer> read_normalizers(const Json& normalizer) {
  std::vector<Normalizer> all;
  for (const Json& step : steps_of(normalizer, "normalizers")) {
    if (type_of(step) == "Precompiled" && character_map_of(step).empty()) continue;
    for (Normalizer& one : type_of(step) == "BertNormalizer" ? read_bert_normalizer(step)
                                                             : std::vector{read_normalizer(step)})
      all.push_back(std::move(one));
  }
  return all;
}

void read_stages(const Json& file, TokenizerParts& parts) {
  parts.normalizers = read_normalizers(member(file, "normalizer"));
  for (const Json& step : steps_of(member(file, "pre_tokenizer"), "pretokenizers")) {
    const bool is_berts = type_of(step) == "BertPreTokenizer";
    if (is_berts) parts.splitters.push_back(splitters::at_spaces());
    parts.splitters.push_back(is_berts ? splitters::around_punctuation() : read_splitter(step));
  }
  read_model(file.at("model"), parts);
  read_templates(member(file, "post_processor"), parts);
  parts.joiner = read_joiner(member(file, "decoder"));
}

}  // namespace encore::io::detail
