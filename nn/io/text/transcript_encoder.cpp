#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/text/internal/wav2vec2_tokens.h>
#include <encore/nn/io/text/tokenizer.h>
#include <encore/nn/io/text/transcript_encoder.h>

namespace encore::io {

struct TranscriptEncoder::Tables {
  void add(const std::string& token, int64_t id) {
    const size_t letters = detail::split_letters(token).size();
    if (letters == 1) {
      has_upper = has_upper || detail::lower_case(token) != token;
      has_lower = has_lower || detail::upper_case(token) != token;
    }
    if (letters == 0 || (letters > 1 && subwords)) return;
    if (letters == 1 && detail::composed(token) != token)
      variants.emplace(detail::composed(token), token);
    longest = std::max(longest, letters);
    int64_t& known = ids.try_emplace(token, id).first->second;
    known = std::min(known, id);
  }

  /// Takes the longest token at each place, and returns the word without what has none.
  std::string spell(std::string_view word, EncodedTranscript& result) const {
    const std::vector<std::string_view> letters = detail::split_letters(word);
    std::string known;
    for (size_t at = 0, count = 0; at < letters.size(); at += std::max<size_t>(count, 1)) {
      for (count = std::min(longest, letters.size() - at); count > 0; --count) {
        const std::string_view token(letters[at].begin(), letters[at + count - 1].end());
        if (const auto found = ids.find(token); found != ids.end()) {
          result.ids.push_back(found->second);
          known += token;
          break;
        }
      }
      if (count == 0) result.left_out.emplace_back(letters[at]);
    }
    return known;
  }

  size_t count_missing(std::string_view word) const {
    EncodedTranscript trial;
    spell(word, trial);
    return trial.left_out.size();
  }

  /// Of the spellings that Unicode holds equal, the one that the vocabulary has most of.
  std::string best_spelling(std::string_view grapheme) const {
    if (count_missing(grapheme) == 0) return std::string(grapheme);
    const std::string whole = detail::composed(grapheme), parts = detail::decomposed(grapheme);
    std::vector<std::string> spellings{whole, std::string(grapheme), whole, parts};
    for (const auto& [usual, own] : variants)
      spellings[2] = detail::replace_all(spellings[2], usual, own);
    // A vocabulary may compose every accent but the tone, as Vietnamese ones do.
    constexpr size_t most_letters = 5;
    const std::vector<std::string_view> letters = detail::split_letters(parts);
    const size_t choices = letters.size() <= most_letters ? size_t{1} << letters.size() : 0;
    for (size_t stays_apart = 2; stays_apart < choices;
         stays_apart += 2) {  // a bit for each letter
      std::string joined, apart;
      for (size_t i = 0; i < letters.size(); ++i)
        ((stays_apart >> i & 1) != 0 ? apart : joined) += letters[i];
      const std::string spelling = detail::composed(joined) + apart;
      if (detail::composed(spelling) == whole) spellings.push_back(spelling);
    }
    return std::ranges::min(spellings, {},
                            [&](const std::string& one) { return count_missing(one); });
  }

  std::string respelt(std::string_view word) const {
    std::string folded(word);
    if (count_missing(folded) == 0) return folded;
    if (has_upper != has_lower)
      folded = has_upper ? detail::upper_case(word) : detail::lower_case(word);
    if (count_missing(folded) == 0) return folded;
    std::string result;
    for (const std::string_view grapheme : detail::split_graphemes(folded))
      result += best_spelling(grapheme);
    return result;
  }

  /// Parakeet's. Then `ids` has only single letters.
  std::optional<Tokenizer> subwords;
  std::map<std::string, int64_t, std::less<>> ids;
  /// The letters that NFC would change, such as U+09DF, by what it makes of them.
  std::map<std::string, std::string> variants;
  size_t longest = 0;
  bool has_upper = false, has_lower = false;
  /// Wav2Vec2's.
  std::string word_delimiter;
};

TranscriptEncoder::TranscriptEncoder(const std::filesystem::path& folder,
                                     std::optional<int64_t> outputs) {
  auto tables = std::make_shared<Tables>();
  const std::filesystem::path place =
      detail::ModelFiles(folder).with(detail::file_groups::tokenizer);
  // A tokenizer gives ids to special tokens that its files lack, and the model has no outputs for
  // those.
  const double limit = outputs ? static_cast<double>(*outputs)
                               : detail::Settings(place, "config.json").get("vocab_size", HUGE_VAL);
  const auto add = [&](const std::string& token, int64_t id) {
    if (static_cast<double>(id) < limit) tables->add(token, id);
  };
  if (detail::has_parakeet_tokenizer(place)) {
    const Tokenizer& tokenizer = tables->subwords.emplace(folder);
    for (int64_t id = 0; id < tokenizer.size(); ++id) {
      if (id != tokenizer.special_ids().pad) add(tokenizer.token(id).value_or(""), id);
    }
  } else {
    const detail::Wav2Vec2Tokens file(place);
    for (const auto& [id, token] : file.tokens) {
      if (token != file.blank) add(token, id);
    }
    tables->word_delimiter = file.word_delimiter;
  }
  tables_ = std::move(tables);
}

EncodedTranscript TranscriptEncoder::operator()(std::string_view text) const {
  const Tables& tables = *tables_;
  const std::string spaced = tables.word_delimiter.empty()
                                 ? std::string(text)
                                 : detail::replace_all(text, tables.word_delimiter, " ");
  auto delimiter = tables.ids.find(tables.word_delimiter);
  if (delimiter == tables.ids.end()) delimiter = tables.ids.find(" ");
  EncodedTranscript result;
  std::string known;
  for (const std::string_view word : detail::split_words(spaced)) {
    const auto start = std::ssize(result.ids);
    const std::string spelt = tables.spell(tables.respelt(word), result);
    if (spelt.empty()) continue;
    if (start > 0 && delimiter != tables.ids.end()) {
      result.ids.insert(result.ids.begin() + start, delimiter->second);
    } else if (start > 0 && !tables.subwords) {
      result.left_out.emplace_back(" ");
    }
    known += (start > 0 ? " " : "") + spelt;
  }
  if (tables.subwords) result.ids = tables.subwords->encode(known, {.special_tokens = false}).ids;
  return result;
}

}  // namespace encore::io
