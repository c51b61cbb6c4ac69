#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include <encore/nn/io/tasks/internal/readouts.h>
#include <encore/nn/io/text/internal/tokenizer/letters.h>

namespace encore::io::detail {
namespace {

std::vector<double> softmax(std::span<const float> logits) {
  const double largest = std::ranges::max(logits);
  std::vector<double> shares(logits.begin(), logits.end());
  double total = 0;
  for (double& share : shares) total += share = std::exp(share - largest);
  for (double& share : shares) share /= total;
  return shares;
}

size_t best_of(std::span<const double> scores) {
  return std::ranges::max_element(scores) - scores.begin();
}

/// A token or a word, with its label.
struct Tagged {
  std::string_view label;
  double score;
  std::vector<std::string> tokens;
  int64_t begin, end;
};

std::vector<Tagged> tag(std::u32string_view text, const Encoding& row, const Logits& logits,
                        const Tokenizer& tokenizer, std::span<const std::string> labels,
                        bool whole_words) {
  std::vector<Tagged> tagged;
  for (size_t at = 0; at < row.ids.size(); ++at) {
    const auto [from, word, begin, end] = row.sources[at];
    if (from < 0) continue;
    const bool is_unknown = row.ids[at] == tokenizer.special_ids().unknown;
    const std::string token = is_unknown ? to_utf8(text.substr(begin, end - begin))
                                         : tokenizer.token(row.ids[at]).value_or("");
    // transformers' two rules: a WordPiece token that has its prefix is longer than its text.
    const bool continues_word =
        whole_words && !is_unknown && !tagged.empty() &&
        (!tokenizer.continuation_prefix().empty()
             ? std::ssize(to_codes(token)) != end - begin
             : begin < tagged.back().end || (begin > 0 && begin < std::ssize(text) &&
                                             !is_space(text[begin - 1]) && !is_space(text[begin])));
    if (!continues_word) {
      const auto scores = softmax(std::span(logits).subspan(at * labels.size(), labels.size()));
      const size_t best = best_of(scores);
      tagged.push_back({labels[best], scores[best], {}, begin, end});
    }
    tagged.back().tokens.push_back(token);
    tagged.back().end = end;
  }
  return tagged;
}

std::string_view kind_of(std::string_view label) {
  return label.substr(label.starts_with("B-") || label.starts_with("I-") ? 2 : 0);
}

void add_entities(std::span<const Tagged> tagged, const Tokenizer& tokenizer,
                  std::vector<Entity>& entities) {
  while (!tagged.empty()) {
    const std::string_view label = tagged[0].label;
    const auto run =
        tagged.first(std::ranges::find_if(tagged.subspan(1),
                                          [&](const Tagged& next) {
                                            return next.label.starts_with("B-") ||
                                                   kind_of(next.label) != kind_of(label);
                                          }) -
                     tagged.begin());
    tagged = tagged.subspan(run.size());
    if (label == "O") continue;
    double total = 0;
    std::vector<std::string> tokens;
    for (const Tagged& part : run) {
      total += part.score;
      tokens.insert(tokens.end(), part.tokens.begin(), part.tokens.end());
    }
    const size_t dash = label.find('-');  // S-, E- and other schemes' prefixes go too
    entities.push_back({std::string(dash == label.npos ? label : label.substr(dash + 1)),
                        total / static_cast<double>(run.size()), tokenizer.join(tokens),
                        run.front().begin, run.back().end});
  }
}

/// Of those that overlap, keeps the longest and then the surest.
std::vector<Entity> without_overlaps(std::vector<Entity> entities) {
  std::ranges::stable_sort(entities, {}, &Entity::begin);
  const auto worth = [](const Entity& e) { return std::pair(e.end - e.begin, e.score); };
  std::vector<Entity> kept;
  for (Entity& entity : entities) {
    if (kept.empty() || entity.begin >= kept.back().end) {
      kept.push_back(std::move(entity));
    } else if (worth(entity) > worth(kept.back())) {
      kept.back() = std::move(entity);
    }
  }
  return kept;
}

/// Each token's chance to be the answer's first (`which` 0) or last (1). The first token of a row
/// takes a share too, because models point at it where the window has no answer.
std::vector<double> answer_chances(const Encoding& row, const Logits& logits, size_t which) {
  Logits allowed(row.ids.size(), -std::numeric_limits<float>::infinity());
  for (size_t at = 0; at < allowed.size(); ++at) {
    if (at == 0 || row.sources[at].text == 1) allowed[at] = logits[2 * at + which];
  }
  return softmax(allowed);
}

}  // namespace

Prediction read_class(const Logits& logits, std::span<const std::string> labels,
                      std::string_view problem_type) {
  std::vector<double> scores(logits.begin(), logits.end());
  if (problem_type != "regression") {
    if (problem_type == "multi_label_classification" || labels.size() == 1) {
      for (double& score : scores) score = 1 / (1 + std::exp(-score));
    } else {
      scores = softmax(logits);
    }
  }
  const size_t best = best_of(scores);
  return {.label = labels[best],
          .scores = scores,
          .score = scores[best],
          .logits = {logits.begin(), logits.end()}};
}

Prediction read_entities(const Predictor::Input& input, std::span<const Logits> logits,
                         const Tokenizer& tokenizer, std::span<const std::string> labels,
                         bool whole_words) {
  const std::u32string text = to_codes(input.text);
  std::vector<Entity> entities;
  for (size_t i = 0; i < input.rows.size(); ++i) {
    add_entities(tag(text, input.rows[i], logits[i], tokenizer, labels, whole_words), tokenizer,
                 entities);
  }
  return {.entities = input.rows.size() > 1 ? without_overlaps(std::move(entities)) : entities};
}

Prediction read_answer(const Predictor::Input& input, std::span<const Logits> logits,
                       int64_t longest) {
  const std::u32string context = to_codes(input.pair.value_or(""));
  Prediction best;
  for (size_t i = 0; i < input.rows.size(); ++i) {
    const std::vector<TokenSource>& sources = input.rows[i].sources;
    const std::vector<double> starts = answer_chances(input.rows[i], logits[i], 0);
    const std::vector<double> ends = answer_chances(input.rows[i], logits[i], 1);
    for (int64_t first = 0; first < std::ssize(sources); ++first) {
      if (sources[first].text != 1) continue;
      for (int64_t last = first;
           last < std::ssize(sources) && last - first < longest && sources[last].text == 1;
           ++last) {
        const double score = starts[first] * ends[last];
        if (best.end > 0 && !(score > best.score)) continue;
        best = {.score = score, .begin = sources[first].begin, .end = sources[last].end};
      }
    }
  }
  while (best.begin < best.end && is_space(context[best.begin])) ++best.begin;
  while (best.begin < best.end && is_space(context[best.end - 1])) --best.end;
  best.answer = to_utf8(context.substr(best.begin, best.end - best.begin));
  return best;
}

std::vector<int64_t> mask_places(const Encoding& row, const Tokenizer& tokenizer) {
  std::vector<int64_t> places;
  for (int64_t at = 0; at < std::ssize(row.ids); ++at) {
    if (row.ids[at] == tokenizer.special_ids().mask) places.push_back(at);
  }
  return places;
}

Prediction read_candidates(const Encoding& row, const Logits& logits, const Tokenizer& tokenizer,
                           int64_t count) {
  const std::vector<int64_t> places = mask_places(row, tokenizer);
  const size_t width = logits.size() / places.size();
  Prediction prediction;
  for (size_t mask = 0; mask < places.size(); ++mask) {
    const std::vector<double> scores = softmax(std::span(logits).subspan(mask * width, width));
    std::vector<int64_t> best(std::min<size_t>(count, width)), all(width);
    std::iota(all.begin(), all.end(), 0);
    std::partial_sort_copy(all.begin(), all.end(), best.begin(), best.end(),
                           [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });
    std::vector<Candidate>& candidates = prediction.candidates.emplace_back();
    for (const int64_t id : best) {
      std::vector<int64_t> filled = row.ids;
      filled[places[mask]] = id;
      std::erase(filled, tokenizer.special_ids().pad);
      // Other masks would vanish with the special tokens.
      candidates.push_back({id, scores[id], tokenizer.decode({&id, 1}),
                            tokenizer.decode(filled, {.special_tokens = places.size() > 1})});
    }
  }
  return prediction;
}

}  // namespace encore::io::detail
