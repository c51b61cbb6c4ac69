#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include <encore/autograd/grad_mode.h>
#include <encore/nn/generate/generator.h>
#include <encore/nn/generate/internal/search.h>
#include <encore/nn/module.h>
#include <encore/ops/activation.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/compare.h>
#include <encore/ops/creation.h>
#include <encore/ops/internal/decoding.h>

namespace encore::nn {
namespace {

using internal::Choice;
using internal::Search;
using Tokens = std::vector<int64_t>;

constexpr std::string_view name = "SequenceGenerator";

void check_options(const GenerationOptions& options) {
  const auto require = [](bool holds, std::string_view field, auto value, std::string_view rule) {
    if (!holds) fail(name, ": ", field, " is ", value, ", but must be ", rule);
  };
  const auto require_count = [&](std::string_view field, int64_t value, int64_t least) {
    require(value >= least && value <= INT32_MAX, field, value,
            message("from ", least, " to ", INT32_MAX));
  };
  const auto require_positive = [&](std::string_view field, double value) {
    require(value >= 1e-30 && value <= 1e30, field, value, "from 1e-30 to 1e30");
  };
  require_count("max_new_tokens", options.max_new_tokens, 1);
  require_count("min_new_tokens", options.min_new_tokens, 0);
  require_count("beams", options.beams, 1);
  require_count("results", options.results, 1);
  require_count("no_repeat_ngram", options.no_repeat_ngram, 0);
  require(options.results <= options.beams || (options.sample && options.beams == 1), "results",
          options.results, message("at most the number of beams, ", options.beams));
  require(std::isfinite(options.length_penalty), "length_penalty", options.length_penalty,
          "finite");
  require_positive("repetition_penalty", options.repetition_penalty);
  if (!options.sample) return;
  require_positive("temperature", options.temperature);
  require_count("top_k", options.top_k, 0);
  require(options.top_p >= 0 && options.top_p <= 1, "top_p", options.top_p, "from 0 to 1");
}

void check_logits(const Tensor& logits, int64_t rows, const GenerationOptions& options) {
  if (!logits.defined() || logits.rank() != 2 || logits.size(0) != rows || logits.numel() == 0 ||
      !is_floating(logits.dtype())) {
    fail(name, ": the decoder must return float logits of [", rows, " rows, vocabulary], got ",
         logits.defined() ? message(logits.dtype(), " of ", logits.shape()) : "none");
  }
  const auto check = [&](std::string_view kind, const Tokens& tokens) {
    for (const int64_t token : tokens) {
      if (token >= 0 && token < logits.size(1)) continue;
      fail(name, ": the ", kind, " token ", token,
           " is not in the vocabulary: it must be from 0 to ", logits.size(1) - 1);
    }
  };
  check("end", *options.end_tokens);
  check("banned", options.banned_tokens);
}

/// The open beams of all searches, as the decoder's rows.
struct Rows {
  Rows(const std::vector<Search>& searches, int64_t start_token, int64_t position) {
    step.position = position;
    Tokens all;
    Tokens last;
    for (const Search& search : searches) {
      for (const Search::Beam& beam : search.beams()) {
        Tokens& history = histories.emplace_back(1, start_token);
        history.insert(history.end(), beam.tokens.begin(), beam.tokens.end());
        all.insert(all.end(), history.begin(), history.end());
        last.push_back(history.back());
        step.inputs.push_back(search.input());
        step.parents.push_back(beam.parent);
      }
    }
    step.tokens = tensor(all, {count(), position + 1}, cpu());
    step.last_tokens = tensor(last, cpu());
  }

  int64_t count() const { return std::ssize(histories); }

  /// Each starts with the start token.
  std::vector<Tokens> histories;
  DecoderStep step;
};

/// What may not follow `history`.
Tokens banned_after(const Tokens& history, const GenerationOptions& options) {
  Tokens banned = options.banned_tokens;
  if (std::ssize(history) - 1 < options.min_new_tokens)
    banned.insert(banned.end(), options.end_tokens->begin(), options.end_tokens->end());
  const int64_t context = options.no_repeat_ngram - 1;
  for (int64_t i = 0; context >= 0 && i + context < std::ssize(history); ++i) {
    if (std::equal(history.end() - context, history.end(), history.begin() + i))
      banned.push_back(history[i + context]);
  }
  return banned;
}

/// Leaves out what the decoder cannot write: it may read a start token beyond its vocabulary.
std::vector<Tokens> within(std::vector<Tokens> lists, int64_t vocabulary) {
  for (Tokens& list : lists)
    std::erase_if(list, [=](int64_t token) { return token < 0 || token >= vocabulary; });
  return lists;
}

Tensor with_repeats_penalised(const Tensor& scores, const Rows& rows, double penalty) {
  if (penalty == 1) return scores;
  const Tensor seen = zeros_like(scores);
  internal::add_at(seen, within(rows.histories, scores.size(1)), 1);
  return where(seen > 0, where(scores < 0, scores * penalty, scores / penalty), scores);
}

/// Log-probabilities with the options' rules applied, in transformers' order. They are not
/// normalised again.
Tensor scores_of(const Tensor& logits, const Rows& rows, const GenerationOptions& options) {
  Tensor scores = logits.to(DType::f32);
  if (options.beams == 1) {
    scores = log_softmax(with_repeats_penalised(scores, rows, options.repetition_penalty));
  } else {
    scores = with_repeats_penalised(log_softmax(scores), rows, options.repetition_penalty);
  }
  std::vector<Tokens> banned;
  banned.reserve(rows.histories.size());
  for (const Tokens& history : rows.histories) banned.push_back(banned_after(history, options));
  internal::add_at(scores, within(std::move(banned), scores.size(1)),
                   -std::numeric_limits<float>::infinity());
  return scores;
}

/// Equally many for each row. This is the step's one copy to the host.
std::vector<Choice> choose(const Tensor& scores, const GenerationOptions& options,
                           Generator& random) {
  std::optional<internal::ChooseArgs::Sampling> sampling;
  if (options.sample) {
    sampling = {static_cast<float>(options.temperature), static_cast<float>(options.top_p),
                options.top_k, random.next_key()};
  }
  const int64_t count = std::min(Search::choices_wanted(options), scores.size(1));
  const std::vector<float> fields = internal::choose(scores, count, sampling).to_vector();
  std::vector<Choice> choices;
  for (size_t i = 0; i < fields.size(); i += 3) {
    if (std::isnan(fields[i + 1]))
      fail(name, ": the decoder's logits hold NaN or +inf; if it runs in fp16, try bf16 or f32");
    choices.push_back({static_cast<int64_t>(fields[i]), fields[i + 1], fields[i + 2]});
  }
  return choices;
}

}  // namespace

SequenceGenerator::SequenceGenerator(const EncoderDecoder& model, GenerationOptions options)
    : model_(model), options_(std::move(options)), random_(options_.seed) {
  check_options(options_);
  const BoundaryTokens own = model.boundary_tokens();
  if (!options_.start_token) options_.start_token = own.start;
  if (!options_.end_tokens) options_.end_tokens = own.ends;
}

std::vector<std::vector<Hypothesis>> SequenceGenerator::operator()(const Tensor& inputs,
                                                                   const Lengths& lengths,
                                                                   const Callback& on_token) const {
  if (inputs.rank() == 0) fail(name, ": the inputs must be a batch, not a scalar");
  const int64_t batch = inputs.size(0);
  if (batch == 0) return {};
  const NoGrad no_grad;
  const EvalMode eval;

  const int64_t searches_each = options_.beams == 1 ? options_.results : 1;
  const Decoder decoder = model_.start_decoding(
      inputs, lengths, {batch * searches_each * options_.beams, options_.max_new_tokens});
  std::vector<Search> searches;
  searches.reserve(batch * searches_each);
  for (int64_t i = 0; i < batch * searches_each; ++i)
    searches.emplace_back(options_, i / searches_each);

  for (int64_t position = 0;; ++position) {
    const Rows rows(searches, *options_.start_token, position);
    if (rows.count() == 0) break;
    const Tensor logits = decoder(rows.step);
    check_logits(logits, rows.count(), options_);
    const std::vector<Choice> choices =
        choose(scores_of(logits, rows, options_), options_, random_);
    const int64_t each = std::ssize(choices) / rows.count();
    int64_t row = 0;
    for (int64_t i = 0; i < std::ssize(searches); ++i) {
      Search& search = searches[i];
      const int64_t beams = std::ssize(search.beams());
      if (beams == 0) continue;
      search.advance(std::span(choices).subspan(row * each, beams * each), row);
      row += beams;
      if (!on_token) continue;
      for (const int64_t token : search.take_certain())
        on_token({search.input(), i % searches_each, token});
    }
  }

  std::vector<std::vector<Hypothesis>> results(batch);
  for (const Search& search : searches) {
    std::vector<Hypothesis>& own = results[search.input()];
    own.insert(own.end(), search.finished().begin(), search.finished().end());
    own.resize(std::min<size_t>(own.size(), options_.results));
  }
  return results;
}

}  // namespace encore::nn
