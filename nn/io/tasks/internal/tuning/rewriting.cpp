// A target text for each text, which T5 learns to write.

#include <algorithm>

#include <encore/nn/generate/generator.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/tasks/internal/tuning/text_task.h>

namespace encore::io::detail {
namespace {

class Rewriting final : public TextTask {
 public:
  explicit Rewriting(const TuningRequest& request) : TextTask(request) {
    read_rows(request, {.names = {"target", "label"}, .is_prose = true});
    if (request.options.load.new_head) {
      fail(
          "a T5 writes with its tokenizer's vocabulary, so it takes no `load.new_head`: leave that "
          "out");
    }
    finish_rows(request, [&](Example& row) {
      const Encoding target = tokenizer.encode(row.wanted, limit);
      row.target = target.ids;
      row.tokens.dropped += target.dropped;
    });
    std::vector<int64_t> unwritable;
    for (const Example& row : rows) {
      if (std::ranges::count(row.target, tokenizer.special_ids().unknown.value_or(-1)) > 0)
        unwritable.push_back(row.line);
    }
    warn_of_lines(request.data.path, unwritable,
                  "the target has characters that the vocabulary lacks, so the model will learn to "
                  "write its unknown token for them");
    nn::LoadOptions load = request.options.load;
    load.head = nn::Head::generation;
    model = request.source.load(load);
  }

  nn::Loss loss(const std::vector<Example>& some, Outcomes* outcomes) const override {
    nn::ModelInput input = batch_of(some);
    if (outcomes != nullptr) add_matches(input, some, *outcomes);
    for (const Example& row : some) input.targets.push_back(row.target);
    input.output_logits = false;
    return (*model)(input);
  }

  Metrics metrics(const std::vector<Example>& some, const Outcomes& outcomes) const override {
    double matches = 0;
    for (const std::vector<double>& outcome : outcomes) matches += outcome[0];
    return {{"exact_match", matches / static_cast<double>(some.size())}};
  }

 private:
  /// Whether greedy search writes each target. It stops where a text is surely too long to match,
  /// with room for one that is split into more tokens than the tokenizer would make.
  void add_matches(const nn::ModelInput& input, const std::vector<Example>& some,
                   Outcomes& outcomes) const {
    int64_t longest = 0;
    for (const Example& row : some) longest = std::max(longest, std::ssize(row.target));
    const nn::SequenceGenerator search(nn::as_encoder_decoder(*model),
                                       {.max_new_tokens = longest + longest / 4 + 4});
    const auto found = search(input.values, input.lengths);
    for (size_t i = 0; i < some.size(); ++i) {
      const std::string text =
          found[i].empty() ? "" : tokenizer.decode(found[i][0].tokens, {.special_tokens = false});
      outcomes.push_back({strip(text) == strip(some[i].wanted) ? 1.0 : 0.0});
    }
  }
};

}  // namespace

std::unique_ptr<TuningTask> rewriting_task(const TuningRequest& request) {
  return std::make_unique<Rewriting>(request);
}

}  // namespace encore::io::detail
