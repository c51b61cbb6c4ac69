#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

// The usual figures of each task. Each function takes what is wanted and what was predicted, with
// an element of both for each row. For speech, see `count_word_errors`.

namespace encore::io {

/// By name. Shares are fractions, not percentages. An F1 with nothing to count is zero.
using Metrics = std::map<std::string, double>;

/// `accuracy`, and `macro_f1` over the classes that are wanted or predicted.
Metrics class_metrics(std::span<const int64_t> wanted, std::span<const int64_t> predicted);

/// For rows that each have a set of classes: `accuracy`, which needs the whole set right,
/// `micro_f1`, and `macro_f1` over all `classes`.
Metrics multi_label_metrics(std::span<const std::vector<int64_t>> wanted,
                            std::span<const std::vector<int64_t>> predicted, int64_t classes);

/// For sentences with a tag for each word: the words' `accuracy`. If the tags mark entities, as
/// `B-PER`, `I-PER` and `O` do, also `entity_f1`, `entity_precision` and `entity_recall`, by the
/// rules of the CoNLL evaluation; and otherwise the words' `macro_f1`.
Metrics tag_metrics(std::span<const std::vector<std::string>> wanted,
                    std::span<const std::vector<std::string>> predicted);

/// `pearson` and `spearman`, which are NaN if either side is constant.
Metrics regression_metrics(std::span<const double> wanted, std::span<const double> predicted);

/// SQuAD's `exact_match` and `f1`, which ignore case, ASCII punctuation and English articles. Each
/// row is scored against the nearest of its wanted answers.
Metrics answer_metrics(std::span<const std::vector<std::string>> wanted,
                       std::span<const std::string> predicted);

}  // namespace encore::io
