#include <algorithm>
#include <numeric>
#include <utility>

#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/text/word_errors.h>

namespace encore::io {

double WordErrors::rate() const {
  return static_cast<double>(errors) / static_cast<double>(std::max<int64_t>(words, 1));
}

WordErrors& WordErrors::operator+=(const WordErrors& other) {
  errors += other.errors;
  words += other.words;
  return *this;
}

WordErrors count_word_errors(std::string_view reference, std::string_view hypothesis) {
  const std::string folded_reference = detail::fold_case(reference);
  const std::string folded_hypothesis = detail::fold_case(hypothesis);
  const auto said = detail::split_words(folded_reference);
  const auto heard = detail::split_words(folded_hypothesis);

  // distance[j] is between the reference so far and the first j words heard.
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

}  // namespace encore::io
