#include <cmath>

#include <encore/cli/output.h>
#include <encore/cli/scores.h>

namespace encore::cli {
namespace {

struct MetricName {
  const char *key, *words;
  bool is_share = true;
};

/// In the order in which they are printed.
constexpr MetricName names[]{{"wer", "word error rate"},     {"cer", "character error rate"},
                             {"entity_f1", "entity F1"},     {"entity_precision", "precision"},
                             {"entity_recall", "recall"},    {"accuracy", "accuracy"},
                             {"micro_f1", "micro F1"},       {"macro_f1", "macro F1"},
                             {"pearson", "Pearson", false},  {"spearman", "Spearman", false},
                             {"exact_match", "exact match"}, {"f1", "F1"}};

}  // namespace

void add_metrics(Json& line, const io::FineTuningScore& score) {
  for (const MetricName& name : names) {
    if (score.metrics.contains(name.key)) line[name.key] = score.metrics.at(name.key);
  }
}

std::string in_words(const io::FineTuningScore& score) {
  // A model that answers questions is scored without its loss.
  std::string text = score.metrics.contains("f1") ? "" : "loss " + fixed(score.loss, 4);
  for (const MetricName& name : names) {
    if (!score.metrics.contains(name.key)) continue;
    const double value = score.metrics.at(name.key);
    text += message(text.empty() ? "" : ", ", name.words, " ",
                    std::isnan(value) ? "undefined"
                    : name.is_share   ? fixed(100 * value, 1) + "%"
                                      : fixed(value, 4));
  }
  return text;
}

}  // namespace encore::cli
