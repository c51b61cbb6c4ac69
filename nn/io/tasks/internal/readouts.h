#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <encore/nn/io/tasks/predictor.h>

/// From the logits of each text head to its answer.
namespace encore::io::detail {

/// A row's logits, in row-major order and without padding.
using Logits = std::vector<float>;

Prediction read_class(const Logits& logits, std::span<const std::string> labels,
                      std::string_view problem_type);

/// `logits` has an element for each of the input's rows.
Prediction read_entities(const Predictor::Input& input, std::span<const Logits> logits,
                         const Tokenizer& tokenizer, std::span<const std::string> labels,
                         bool whole_words);
Prediction read_answer(const Predictor::Input& input, std::span<const Logits> logits,
                       int64_t longest);

std::vector<int64_t> mask_places(const Encoding& row, const Tokenizer& tokenizer);
/// `logits` are those of the masks only.
Prediction read_candidates(const Encoding& row, const Logits& logits, const Tokenizer& tokenizer,
                           int64_t count);

}  // namespace encore::io::detail
