// The generator's searches on models whose probabilities are written down, and its cache.

#include <algorithm>
#include <cmath>
#include <map>
#include <thread>

#include <encore/nn/generate/cache.h>
#include <encore/nn/generate/generator.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

using nn::GenerationOptions;
using nn::Hypothesis;
using Tokens = std::vector<int64_t>;

constexpr int64_t end = 1;

/// Gives the next token the probabilities of a function of the tokens so far.
struct Scripted : nn::EncoderDecoder {
  explicit Scripted(std::function<Values(const Tokens&)> function) : next(std::move(function)) {}

  nn::Decoder start_decoding(const Tensor&, const Lengths&,
                             const nn::DecoderLimits& limits) const override {
    return [this, limits](const nn::DecoderStep& step) {
      const int64_t rows = step.tokens.size(0);
      CHECK((rows <= limits.rows && step.position < limits.steps));
      std::vector<float> logits;
      for (int64_t row = 0; row < rows; ++row) {
        const Tokens so_far = slice(select(step.tokens, 0, row), 0, 1).to_vector<int64_t>();
        CHECK(std::ranges::count(so_far, end) == 0);
        for (const double p : next(so_far)) logits.push_back(static_cast<float>(std::log(p)));
      }
      return tensor(logits, {rows, std::ssize(logits) / rows});
    };
  }
  nn::BoundaryTokens boundary_tokens() const override { return {0, {end}}; }

  std::vector<Hypothesis> search(const GenerationOptions& options) const {
    return nn::SequenceGenerator(*this, options)(zeros({1, 1}))[0];
  }

  std::function<Values(const Tokens&)> next;
};

Scripted always(const Values& probabilities) {
  return Scripted([=](const Tokens&) { return probabilities; });
}

/// Uneven probabilities of four tokens, different after every history.
Values scrambled(const Tokens& so_far) {
  uint64_t seed = 7;
  for (const int64_t token : so_far) seed = seed * 5 + token;
  Generator random(seed);
  Values values(4);
  double total = 0;
  for (double& value : values) total += value = 0.01 + std::pow(random.uniform(), 2);
  for (double& value : values) value /= total;
  return values;
}

TEST_CASE("BS2 with too few candidates there are fewer hypotheses, and none is made up") {
  const Scripted model = always({0, 0.25, 0, 0.75, 0});
  const std::vector<Hypothesis> found =
      model.search({.max_new_tokens = 1, .beams = 4, .results = 4});
  REQUIRE(found.size() == 2);
  CHECK((found[0].tokens == Tokens{3} && found[1].tokens == Tokens{end}));
  CHECK(found[0].score == doctest::Approx(std::log(0.75)));
  CHECK(found[1].score == doctest::Approx(std::log(0.25)));

  std::vector<Tokens> longer;
  for (const Hypothesis& each : model.search({.max_new_tokens = 2, .beams = 4, .results = 4}))
    longer.push_back(each.tokens);
  CHECK((longer == std::vector<Tokens>{{3, 3}, {3, end}, {end}}));
}

TEST_CASE("BS3 exact stopping finds the long sequence that the usual heuristic misses") {
  const Scripted model([](const Tokens& so_far) {
    if (so_far.size() < 2) return Values{0, 0.6, 0.4};
    return so_far.size() < 9 ? Values{0, 0, 1} : Values{0, 1, 0};
  });
  const Hypothesis exact = model.search({.beams = 2, .stopping = nn::Stopping::exact})[0];
  CHECK((exact.tokens == Tokens{2, 2, 2, 2, 2, 2, 2, 2, 2, end}));
  CHECK(exact.score == doctest::Approx(-0.18326).epsilon(1e-4));
  const Hypothesis usual = model.search({.beams = 2})[0];
  CHECK((usual.tokens == Tokens{end}));
  CHECK(usual.score == doctest::Approx(-0.51083).epsilon(1e-4));
}

TEST_CASE("with a beam for every sequence, the search ranks them as enumeration does") {
  for (const double penalty : {-0.5, 0.0, 2.0}) {
    std::map<double, Tokens, std::greater<>> all;
    const std::function<void(const Tokens&, double)> walk = [&](const Tokens& tokens, double sum) {
      if (tokens.size() == 3 || (!tokens.empty() && tokens.back() == end)) {
        all[sum / std::pow(tokens.size(), penalty)] = tokens;
        return;
      }
      for (int64_t token = 0; token < 4; ++token) {
        Tokens longer = tokens;
        longer.push_back(token);
        walk(longer, sum + std::log(scrambled(tokens)[token]));
      }
    };
    walk({}, 0);
    const std::vector<Hypothesis> found = Scripted(scrambled).search(
        {.max_new_tokens = 3, .beams = 40, .results = 40, .length_penalty = penalty});
    REQUIRE(found.size() == all.size());
    auto expected = all.begin();
    for (const Hypothesis& each : found) {
      CHECK((each.tokens == expected->second));
      CHECK(each.score == doctest::Approx((expected++)->first));
    }
  }
}

TEST_CASE("lengths, bans and penalties rule tokens out") {
  const Scripted model = always({0.01, 0.4, 0.3, 0.2, 0.09});
  CHECK((model.search({})[0].tokens == Tokens{end}));
  CHECK((model.search({.min_new_tokens = 2})[0].tokens == Tokens{2, 2, end}));
  CHECK((model.search({.max_new_tokens = 2, .min_new_tokens = 5})[0].tokens == Tokens{2, 2}));
  CHECK((model.search({.min_new_tokens = 5, .no_repeat_ngram = 2})[0].tokens ==
         Tokens{2, 2, 3, 2, 4, end}));
  CHECK((model.search({.min_new_tokens = 2, .repetition_penalty = 2})[0].tokens ==
         Tokens{2, 3, end}));
  CHECK((model.search({.banned_tokens = {end, 2}, .end_tokens = Tokens{end, 3}})[0].tokens ==
         Tokens{3}));
  // Every token is used up before an end is allowed.
  CHECK((model.search({.min_new_tokens = 9, .no_repeat_ngram = 1})[0].tokens == Tokens{2, 3, 4}));
}

TEST_CASE("sampling draws from what temperature, top-k and top-p leave") {
  const Scripted model = always({0.1, 0.4, 0.05, 0.3, 0, 0.15});
  const int64_t draws = default_device() == cpu() ? 20'000 : 100;
  const auto check = [&](GenerationOptions options, Values weights) {
    options.max_new_tokens = 1;
    options.results = draws;
    options.sample = true;
    Values counts(6);
    for (const Hypothesis& each : model.search(options)) ++counts[each.tokens.at(0)];
    double total = 0;
    for (const double weight : weights) total += weight;
    for (size_t token = 0; token < 6; ++token) {
      const double p = weights[token] / total;
      const double mean = p * static_cast<double>(draws);
      CHECK(std::abs(counts[token] - mean) <= 4 * std::sqrt(mean * (1 - p)));
    }
  };
  check({}, {0.1, 0.4, 0.05, 0.3, 0, 0.15});
  check({.temperature = 0.5, .top_k = 0}, {0.01, 0.16, 0.0025, 0.09, 0, 0.0225});
  check({.top_k = 3}, {0, 0.4, 0, 0.3, 0, 0.15});
  check({.top_p = 0.69}, {0, 0.4, 0, 0.3, 0, 0});
  check({.top_p = 0}, {0, 1, 0, 0, 0, 0});
  // Top-p counts what top-k left: 0.7 of 0.85.
  check({.top_k = 3, .top_p = 0.8}, {0, 0.4, 0, 0.3, 0, 0});
}

TEST_CASE("a seed repeats its samples on every device, and spares the default generator") {
  const Scripted model(scrambled);
  const auto draw = [](const nn::SequenceGenerator& generate) {
    std::vector<Tokens> all;
    for (const auto& results : generate(zeros({4, 1})))
      for (const Hypothesis& each : results) all.push_back(each.tokens);
    return all;
  };
  for (const int64_t beams : {1, 3}) {
    GenerationOptions options{
        .beams = beams, .results = 3, .sample = true, .temperature = 9, .seed = 5};
    const uint64_t before = default_generator().state().offset;
    const nn::SequenceGenerator generate(model, options);
    const std::vector<Tokens> first = draw(generate);
    CHECK((draw(generate) != first));
    CHECK(default_generator().state().offset == before);
    const DefaultDevice there(cpu());
    CHECK((draw(nn::SequenceGenerator(model, options)) == first));
    options.seed = 6;
    CHECK((draw(nn::SequenceGenerator(model, options)) != first));
  }
}

TEST_CASE("the callback gets each result's tokens, as soon as they are certain") {
  const Scripted model(scrambled);
  for (const GenerationOptions& options : {GenerationOptions{.min_new_tokens = 4},
                                           {.min_new_tokens = 9, .beams = 3},
                                           {.results = 2, .sample = true}}) {
    std::map<std::pair<int64_t, int64_t>, Tokens> seen;
    const auto results = nn::SequenceGenerator(model, options)(
        zeros({2, 1}), {}, [&](const nn::GeneratedToken& got) {
          seen[{got.input, got.result}].push_back(got.token);
        });
    CHECK(std::ssize(seen) == 2 * options.results);
    for (const auto& [place, tokens] : seen) {
      const bool same = tokens == results[place.first][place.second].tokens;
      CHECK(same);
    }
  }
  size_t steps = 0;
  const Scripted certain([&](const Tokens& so_far) {
    steps = so_far.size() + 1;
    return so_far.size() < 3 ? Values{0, 0, 1, 0} : Values{0, 0, 0.6, 0.4};
  });
  std::vector<size_t> when;
  nn::SequenceGenerator(certain, {.max_new_tokens = 4, .beams = 2})(
      zeros({1, 1}), {}, [&](const nn::GeneratedToken&) { when.push_back(steps); });
  CHECK((when == std::vector<size_t>{1, 2, 3, 4}));
}

TEST_CASE("the generator's modes are its own, and the caller's come back after a throw too") {
  struct Pair : nn::Module {
    nn::Dropout on{this, "on", 0.5}, off{this, "off", 0.5};
  } pair;
  pair.off.eval();
  const Scripted model([&](const Tokens&) {
    CHECK((!grad_enabled() && !pair.is_training() && pair.on.probability() == 0));
    std::thread([&] { CHECK(pair.on.is_training()); }).join();
    return Values{0, 1};
  });
  const nn::SequenceGenerator generate(model);
  generate(zeros({1, 1}));
  CHECK_ERROR(generate(zeros({1, 1}), {}, [](const nn::GeneratedToken&) { fail("enough"); }),
              "enough");
  CHECK((grad_enabled() && pair.on.is_training() && !pair.off.is_training()));
}

TEST_CASE("MD5 bad options and bad logits are errors that name them") {
  const Scripted model = always({0.5, 0.2, 0.3});
  CHECK_ERROR(model.search({.end_tokens = Tokens{3}}), "end token 3");
  CHECK_ERROR(model.search({.banned_tokens = {-1}}), "banned token -1");
  CHECK_ERROR(model.search({.max_new_tokens = 0}), "max_new_tokens is 0");
  CHECK_ERROR(model.search({.beams = 2, .results = 3}), "results is 3");
  CHECK_ERROR(model.search({.sample = true, .temperature = 0}), "temperature is 0");
  CHECK_ERROR(model.search({.sample = true, .top_p = 1.5}), "top_p is 1.5");
  for (const GenerationOptions& options :
       {GenerationOptions{}, {.beams = 2}, {.sample = true, .top_k = 2, .top_p = 0.5}}) {
    CHECK_ERROR(always({0.5, NAN, 0.3}).search(options), "NaN");
    CHECK_ERROR(always({0.5, INFINITY, 0.3}).search(options), "NaN or +inf");
  }
  CHECK(nn::SequenceGenerator(model)(zeros({0, 1})).empty());
}

TEST_CASE("options come from the overrides, then generation_config.json, then the defaults") {
  const TemporaryFolder folder;
  folder.write("config.json", R"({"num_beams": 3, "task_specific_params": {"a": {"top_k": 1}}})");
  GenerationOptions options = nn::read_generation_options(folder.path());
  CHECK((options.beams == 3 && options.max_new_tokens == 20 && !options.end_tokens));

  folder.write("generation_config.json", R"({"max_length": 9, "min_length": 4, "typical_p": 1.0,
    "eos_token_id": [0, 5], "early_stopping": "never", "do_sample": true, "top_p": 0.5})");
  options = nn::read_generation_options(folder.path());
  CHECK((options.beams == 1 && options.max_new_tokens == 8 && options.min_new_tokens == 3));
  CHECK((options.end_tokens == Tokens{0, 5} && options.stopping == nn::Stopping::exact));
  CHECK((options.sample && options.top_p == 0.5 && options.top_k == 50));
  options =
      nn::read_generation_options(folder.path(), {"max_new_tokens=30", "early_stopping=true"});
  CHECK((options.max_new_tokens == 30 && options.stopping == nn::Stopping::early));

  CHECK_ERROR(nn::read_generation_options(folder.path(), {"typical_p=0.5"}), "not implement");
  for (const char* setting : {"top_h=0.4", R"(watermarking_config={"bias": 2})"})
    CHECK_ERROR(nn::read_generation_options(folder.path(), {setting}), "not implement");
  CHECK_ERROR(nn::read_generation_options(folder.path(), {"beams=2"}), "no such setting");
  CHECK_ERROR(nn::read_generation_options(folder.path(), {"eos_token_id=-1"}),
              "eos_token_id is -1");

  std::filesystem::remove(folder / "generation_config.json");
  std::filesystem::create_symlink("gone", folder / "generation_config.json");
  CHECK_ERROR(nn::read_generation_options(folder.path()), "generation_config.json");
}

TEST_CASE("a cache follows reordered rows without moving anything") {
  const NoGrad no_grad;
  manual_seed(0);
  const Tensor memory_k = randn({2, 5, 6}), memory_v = randn({2, 5, 6});
  nn::KeyValueCache cache(1, 2, {.rows = 3, .steps = 4});
  cache.set_memory(0, memory_k, memory_v, {5, 2});
  Tensor keys = zeros({2, 0, 6}), values = keys;
  Tokens inputs{0, 1};
  int64_t position = 0;
  for (const Tokens& parents : {Tokens{0, 1}, {1, 0, 1}, {2, 2, 1}, {2, 0}}) {
    const int64_t rows = std::ssize(parents);
    inputs = index_select(tensor(inputs), 0, tensor(parents)).to_vector<int64_t>();
    const Tensor q = randn({rows, 6}), k = randn({rows, 6}), v = randn({rows, 6});
    keys = concat({index_select(keys, 0, tensor(parents)), unsqueeze(k, 1)}, 1);
    values = concat({index_select(values, 0, tensor(parents)), unsqueeze(v, 1)}, 1);
    const int64_t allocations = memory_stats(default_device()).allocations;
    cache.advance({.position = position++, .inputs = inputs, .parents = parents});
    const Tensor own = cache.attend_to_self(0, q, k, v);
    // The table and the result; at first, the keys and values too.
    CHECK(memory_stats(default_device()).allocations - allocations == (position == 1 ? 4 : 2));
    CHECK(relative_error(unsqueeze(own, 1),
                         attention(unsqueeze(q, 1), keys, values, {.heads = 2})) < 1e-5);

    Lengths lengths;
    for (const int64_t input : inputs) lengths.push_back(input == 0 ? 5 : 2);
    CHECK(relative_error(unsqueeze(cache.attend_to_memory(0, q), 1),
                         attention(unsqueeze(q, 1), index_select(memory_k, 0, tensor(inputs)),
                                   index_select(memory_v, 0, tensor(inputs)),
                                   {.heads = 2, .key_lengths = lengths})) < 1e-5);
  }
  CHECK_ERROR(cache.advance({.position = 4, .inputs = {0}, .parents = {0}}), "4 steps");
  CHECK_ERROR(cache.attend_to_memory(0, zeros({3, 6})), "2 rows");
  CHECK_ERROR(cache.attend_to_memory(0, zeros({2, 8})), "do not fit");
  CHECK_ERROR(cache.attend_to_memory(0, zeros({2, 6}), {.bias = zeros({2, 4})}), "bias");
  const EnableGrad recording;
  CHECK_ERROR(cache.attend_to_memory(0, zeros({2, 6}).set_requires_grad()), "NoGrad");
}

}  // namespace
}  // namespace encore::test
