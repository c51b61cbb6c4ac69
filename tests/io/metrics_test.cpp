#include <cmath>

#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/io/tasks/metrics.h>
#include <encore/nn/io/text/word_errors.h>
#include <encore/tests/support/support.h>

namespace encore::io {
namespace {

using internal::Json;
using Texts = std::vector<std::string>;
using Ids = std::vector<int64_t>;

Metrics transcript_metrics(const Texts& wanted, const Texts& predicted) {
  WordErrors words, letters;
  for (size_t i = 0; i < wanted.size(); ++i) {
    words += count_word_errors(wanted[i], predicted[i]);
    letters += count_character_errors(wanted[i], predicted[i]);
  }
  return {{"wer", words.rate()}, {"cer", letters.rate()}};
}

Metrics metrics_of(const std::string& kind, const Json& wanted, const Json& predicted) {
  using Numbers = std::vector<double>;
  if (kind == "classes") return class_metrics(wanted.get<Ids>(), predicted.get<Ids>());
  if (kind == "numbers") return regression_metrics(wanted.get<Numbers>(), predicted.get<Numbers>());
  if (kind == "transcripts") return transcript_metrics(wanted, predicted);
  if (kind == "sets")
    return multi_label_metrics(wanted.get<std::vector<Ids>>(), predicted.get<std::vector<Ids>>(),
                               5);
  const auto lists = wanted.get<std::vector<Texts>>();
  if (kind == "tags") return tag_metrics(lists, predicted.get<std::vector<Texts>>());
  return answer_metrics(lists, predicted.get<Texts>());
}

TEST_CASE("the metrics are those of scikit-learn, SciPy, seqeval, jiwer and SQuAD") {
  const Json cases = Json::parse(internal::read_file(test::data_path("reference/metrics.json")));
  REQUIRE(cases.size() >= 6);
  for (const Json& one : cases) {
    const Metrics found = metrics_of(one["kind"], one["wanted"], one["predicted"]);
    const Metrics expected = one["metrics"];
    REQUIRE(found.size() == expected.size());
    for (const auto& entry : expected)
      CHECK_MESSAGE(std::abs(found.at(entry.first) - entry.second) < 1e-12, one["kind"].dump(),
                    entry.first);
  }
}

TEST_CASE("metrics where there is nothing to count, or no entities are marked") {
  const std::vector<Texts> parts{{"NOUN", "VERB", "NOUN"}}, nouns{{"NOUN", "NOUN", "NOUN"}};
  CHECK(tag_metrics(parts, nouns) == Metrics{{"accuracy", 2.0 / 3}, {"macro_f1", 0.4}});
  const std::vector<Texts> bilou{{"B-X", "L-X", "U-X"}}, bio{{"B-X", "I-X", "B-X"}},
      none{{"O", "O", "O"}};
  CHECK(tag_metrics(bilou, bio).at("entity_f1") == 1);
  CHECK(tag_metrics(none, none).at("entity_f1") == 0);
  const std::vector constant{0.1, 0.1, 0.1}, rising{1.0, 2.0, 3.0};
  CHECK(std::isnan(regression_metrics(constant, rising).at("pearson")));
  CHECK_ERROR(class_metrics(Ids{1, 2}, Ids{1}), "1 predictions for 2 rows");
  CHECK_ERROR(class_metrics({}, {}), "at least one row");
}

}  // namespace
}  // namespace encore::io
