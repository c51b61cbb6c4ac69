#include <algorithm>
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

  /// Parakeet's. Then `ids` has only single letters.
  std::optional<Tokenizer> subwords;
  std::map<std::string, int64_t, std::less<>> ids;
  size_t longest = 0;
  bool has_upper = false, has_lower = false;
  /// Wav2Vec2's.
  std::string word_delimiter;
};

TranscriptEncoder::TranscriptEncoder(const std::filesystem::path& folder) {
  auto tables = std::make_shared<Tables>();
  const std::filesystem::path place =
      detail::ModelFiles(folder).with(detail::file_groups::tokenizer);
  if (detail::has_parakeet_tokenizer(place)) {
    const Tokenizer& tokenizer = tables->subwords.emplace(folder);
    for (int64_t id = 0; id < tokenizer.size(); ++id) {
      if (id != tokenizer.special_ids().pad) tables->add(tokenizer.token(id).value_or(""), id);
    }
  } else {
    const detail::Wav2Vec2Tokens file(place);
    for (const auto& [id, token] : file.tokens) {
      if (token != file.blank) tables->add(token, id);
    }
    tables->word_delimiter = file.word_delimiter;
  }
  tables_ = std::move(tables);
}

EncodedTranscript TranscriptEncoder::operator()(std::string_view text) const {
  const Tables& tables = *tables_;
  std::string folded = detail::composed(text);
  if (!tables.word_delimiter.empty())
    folded = detail::replace_all(folded, tables.word_delimiter, " ");
  if (tables.has_upper != tables.has_lower)
    folded = tables.has_upper ? detail::upper_case(folded) : detail::lower_case(folded);
  const auto delimiter = tables.ids.find(tables.word_delimiter);
  EncodedTranscript result;
  std::string known;
  for (const std::string_view word : detail::split_words(folded)) {
    const auto start = std::ssize(result.ids);
    const std::string spelt = tables.spell(word, result);
    if (spelt.empty()) continue;
    if (start > 0 && delimiter != tables.ids.end())
      result.ids.insert(result.ids.begin() + start, delimiter->second);
    known += (start > 0 ? " " : "") + spelt;
  }
  if (tables.subwords) result.ids = tables.subwords->encode(known, {.special_tokens = false}).ids;
  return result;
}

}  // namespace encore::io
