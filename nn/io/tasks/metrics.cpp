#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <set>
#include <tuple>

#include <encore/core/error.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tasks/metrics.h>

namespace encore::io {
namespace {

double share(double part, double whole) { return whole > 0 ? part / whole : 0; }

struct Counts {
  double wanted = 0, predicted = 0, both = 0;

  double f1() const { return share(2 * both, wanted + predicted); }
  /// Both are sorted.
  template <class Items>
  void add(const Items& one, const Items& other) {
    std::vector<typename Items::value_type> common;
    std::ranges::set_intersection(one, other, std::back_inserter(common));
    wanted += static_cast<double>(one.size());
    predicted += static_cast<double>(other.size());
    both += static_cast<double>(common.size());
  }
};

double row_count(size_t wanted, size_t predicted) {
  if (wanted != predicted) fail("a metric got ", predicted, " predictions for ", wanted, " rows");
  if (wanted == 0) fail("a metric needs at least one row");
  return static_cast<double>(wanted);
}

double summed_f1(const std::map<int64_t, Counts>& by_class) {
  double total = 0;
  for (const auto& [id, counts] : by_class) total += counts.f1();
  return total;
}

/// Where a word stands in its entity, as `B`, `I`, `E` or `S`, or else `O`; and the entity's type.
/// BILOU's `L` and `U` are `E` and `S`.
std::pair<char, std::string_view> parts_of(std::string_view tag) {
  const size_t scheme = tag.empty() ? tag.npos : std::string_view("BIESLU").find(tag[0]);
  if (scheme == tag.npos || (tag.size() > 1 && tag[1] != '-')) return {'O', ""};
  return {"BIESES"[scheme], tag.substr(std::min<size_t>(2, tag.size()))};
}

/// Each one's first word, last word and type.
std::vector<std::tuple<size_t, size_t, std::string_view>> entities_in(
    const std::vector<std::string>& tags) {
  std::vector<std::tuple<size_t, size_t, std::string_view>> entities;
  bool is_open = false;
  for (size_t at = 0; at < tags.size(); ++at) {
    const auto [place, type] = parts_of(tags[at]);
    if (is_open && (place == 'I' || place == 'E') && type == std::get<2>(entities.back())) {
      std::get<1>(entities.back()) = at;
    } else if (place != 'O') {
      entities.emplace_back(at, at, type);
    }
    is_open = place == 'B' || place == 'I';
  }
  return entities;
}

double correlation(std::span<const double> x, std::span<const double> y) {
  const auto count = static_cast<double>(x.size());
  const double x_mean = std::accumulate(x.begin(), x.end(), 0.0) / count;
  const double y_mean = std::accumulate(y.begin(), y.end(), 0.0) / count;
  double xy = 0, xx = 0, yy = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    xy += (x[i] - x_mean) * (y[i] - y_mean);
    xx += (x[i] - x_mean) * (x[i] - x_mean);
    yy += (y[i] - y_mean) * (y[i] - y_mean);
  }
  return std::clamp(xy / std::sqrt(xx * yy), -1.0, 1.0);
}

/// Equal values share the mean of their places.
std::vector<double> ranks_of(std::span<const double> values) {
  std::vector<double> sorted(values.begin(), values.end()), ranks;
  std::ranges::sort(sorted);
  for (const double value : values) {
    const auto [first, end] = std::equal_range(sorted.begin(), sorted.end(), value);
    ranks.push_back(static_cast<double>(first - sorted.begin()) +
                    static_cast<double>(end - first - 1) / 2);
  }
  return ranks;
}

std::vector<std::string> answer_words(std::string_view answer) {
  constexpr std::string_view punctuation = R"(!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~)";
  std::string text = detail::lower_case(answer);
  std::erase_if(text, [&](char c) { return punctuation.find(c) != std::string_view::npos; });
  std::vector<std::string> words;
  for (const std::string_view word : detail::split_words(text)) {
    if (word != "a" && word != "an" && word != "the") words.emplace_back(word);
  }
  return words;
}

}  // namespace

Metrics class_metrics(std::span<const int64_t> wanted, std::span<const int64_t> predicted) {
  const double rows = row_count(wanted.size(), predicted.size());
  std::map<int64_t, Counts> by_class;
  double right = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    ++by_class[wanted[i]].wanted;
    ++by_class[predicted[i]].predicted;
    if (wanted[i] != predicted[i]) continue;
    ++by_class[wanted[i]].both;
    ++right;
  }
  return {{"accuracy", right / rows},
          {"macro_f1", summed_f1(by_class) / static_cast<double>(by_class.size())}};
}

Metrics multi_label_metrics(std::span<const std::vector<int64_t>> wanted,
                            std::span<const std::vector<int64_t>> predicted, int64_t classes) {
  const double rows = row_count(wanted.size(), predicted.size());
  std::map<int64_t, Counts> by_class;
  Counts all;
  double right = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const std::set one(wanted[i].begin(), wanted[i].end());
    const std::set other(predicted[i].begin(), predicted[i].end());
    for (const int64_t id : one) ++by_class[id].wanted;
    for (const int64_t id : other) {
      ++by_class[id].predicted;
      by_class[id].both += one.contains(id) ? 1 : 0;
    }
    all.add(one, other);
    right += one == other ? 1 : 0;
  }
  if (!by_class.empty() && (by_class.begin()->first < 0 || by_class.rbegin()->first >= classes))
    fail("multi_label_metrics: each class must be from 0 to ", classes - 1);
  return {{"accuracy", right / rows},
          {"micro_f1", all.f1()},
          {"macro_f1", share(summed_f1(by_class), static_cast<double>(classes))}};
}

Metrics tag_metrics(std::span<const std::vector<std::string>> wanted,
                    std::span<const std::vector<std::string>> predicted) {
  row_count(wanted.size(), predicted.size());
  std::map<std::string_view, int64_t> ids;
  const auto id_of = [&](const std::string& tag) {
    return ids.try_emplace(tag, std::ssize(ids)).first->second;
  };
  std::vector<int64_t> wanted_ids, predicted_ids;
  Counts entities;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i].size() != predicted[i].size())
      fail("sentence ", i, " has ", wanted[i].size(), " tags, but ", predicted[i].size(),
           " were predicted");
    std::ranges::transform(wanted[i], std::back_inserter(wanted_ids), id_of);
    std::ranges::transform(predicted[i], std::back_inserter(predicted_ids), id_of);
    entities.add(entities_in(wanted[i]), entities_in(predicted[i]));
  }
  Metrics metrics = class_metrics(wanted_ids, predicted_ids);
  const auto is_foreign = [](const auto& entry) {
    return entry.first != "O" && parts_of(entry.first).first == 'O';
  };
  if (std::ranges::any_of(ids, is_foreign)) return metrics;
  return {{"accuracy", metrics["accuracy"]},
          {"entity_f1", entities.f1()},
          {"entity_precision", share(entities.both, entities.predicted)},
          {"entity_recall", share(entities.both, entities.wanted)}};
}

Metrics regression_metrics(std::span<const double> wanted, std::span<const double> predicted) {
  row_count(wanted.size(), predicted.size());
  const auto is_unordered = [](std::span<const double> values) {
    return std::ranges::any_of(values, [](double value) { return std::isnan(value); }) ||
           std::ranges::min(values) == std::ranges::max(values);
  };
  if (is_unordered(wanted) || is_unordered(predicted)) return {{"pearson", NAN}, {"spearman", NAN}};
  return {{"pearson", correlation(wanted, predicted)},
          {"spearman", correlation(ranks_of(wanted), ranks_of(predicted))}};
}

Metrics answer_metrics(std::span<const std::vector<std::string>> wanted,
                       std::span<const std::string> predicted) {
  const double rows = row_count(wanted.size(), predicted.size());
  double matches = 0, f1 = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const std::vector<std::string> given = answer_words(predicted[i]);
    bool is_match = false;
    double best = 0;
    for (const std::string& answer : wanted[i]) {
      const std::vector<std::string> words = answer_words(answer);
      Counts counts;
      counts.add(std::multiset(words.begin(), words.end()),
                 std::multiset(given.begin(), given.end()));
      is_match = is_match || words == given;
      best = std::max(best, words == given ? 1 : counts.f1());
    }
    matches += is_match ? 1 : 0;
    f1 += best;
  }
  return {{"exact_match", matches / rows}, {"f1", f1 / rows}};
}

}  // namespace encore::io
