#include <algorithm>
#include <numeric>
#include <utility>

#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/text/word_errors.h>

namespace encore::io {
namespace {

WordErrors edit_distance(const std::vector<std::string_view>& said,
                         const std::vector<std::string_view>& heard) {
  // distance[j] is between the reference so far and the first j that were heard.
  std::vector<int64_t> distance(heard.size() + 1);
  std::iota(distance.begin(), distance.end(), 0);
  for (const std::string_view word : said) {
    int64_t diagonal = distance[0]++;
    for (size_t j = 1; j < distance.size(); ++j) {
      const int64_t substitution = diagonal + (word == heard[j - 1] ? 0 : 1);
      diagonal = distance[j];
      distance[j] = std::min({substitution, distance[j] + 1, distance[j - 1] + 1});
    }
  }
  return {.errors = distance.back(), .words = std::ssize(said)};
}

/// In lower case, with one space between its words.
std::string plain(std::string_view text) {
  const std::string lower = detail::composed(detail::lower_case(text));
  std::string joined;
  for (const std::string_view word : detail::split_words(lower))
    joined.append(joined.empty() ? "" : " ").append(word);
  return joined;
}

}  // namespace

double WordErrors::rate() const {
  return static_cast<double>(errors) / static_cast<double>(std::max<int64_t>(words, 1));
}

WordErrors& WordErrors::operator+=(const WordErrors& other) {
  errors += other.errors;
  words += other.words;
  return *this;
}

WordErrors count_word_errors(std::string_view reference, std::string_view hypothesis) {
  return edit_distance(detail::split_words(detail::fold_case(reference)),
                       detail::split_words(detail::fold_case(hypothesis)));
}

WordErrors count_character_errors(std::string_view reference, std::string_view hypothesis) {
  return edit_distance(detail::split_letters(plain(reference)),
                       detail::split_letters(plain(hypothesis)));
}

}  // namespace encore::io
