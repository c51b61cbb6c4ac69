// A tag for each word, which the word's first token learns.

#include <algorithm>
#include <utility>

#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/tables/internal/tagged_sentences.h>
#include <encore/nn/io/tasks/internal/tuning/labels.h>
#include <encore/nn/io/tasks/internal/tuning/text_task.h>
#include <encore/ops/reduce.h>

namespace encore::io::detail {
namespace {

class Tagging final : public TextTask {
 public:
  explicit Tagging(const TuningRequest& request) : TextTask(request) {
    nn::LoadOptions load = request.load_with(nn::Head::token_classification);
    const std::vector<TaggedSentence> training = read(request.data, request);
    std::vector<WrittenLabel> written;
    for (const TaggedSentence& sentence : training) {
      for (const std::string& tag : sentence.tags) written.push_back({sentence.line, tag});
    }
    if (written.empty()) problems.throw_if_any();
    const Labels labels(written, request, load.new_head, Labels::Use::as_items);
    rows = examples_of(training, labels, request.data.path);
    if (!request.eval.path.empty())
      eval_rows = examples_of(read(request.eval, request), labels, request.eval.path);
    problems.throw_if_any();
    if (rows.empty()) fail(request.data.path.string(), " has no word that has a token");
    names_ = labels.names();
    labels.add_overrides(load, "");
    model = request.source.load(load);
  }

  nn::Loss loss(const std::vector<Example>& some, Outcomes* outcomes) const override {
    nn::ModelInput input = batch_of(some);
    const int64_t longest = input.values.size(1);
    std::vector<int64_t> tags;
    for (const Example& row : some) {
      tags.insert(tags.end(), row.target.begin(), row.target.end());
      tags.resize(tags.size() + longest - row.length, ignore_label);
    }
    input.labels = tensor(tags, input.values.shape(), model->device());
    const nn::ModelOutput output = (*model)(input);
    if (outcomes == nullptr) return output;
    const std::vector<int64_t> best = argmax(output.logits, -1).to_vector<int64_t>();
    for (int64_t at = 0; at < std::ssize(tags); ++at) {
      if (at % longest == 0) outcomes->emplace_back();
      if (tags[at] != ignore_label) outcomes->back().push_back(static_cast<double>(best[at]));
    }
    return output;
  }

  Metrics metrics(const std::vector<Example>& some, const Outcomes& outcomes) const override {
    std::vector<std::vector<std::string>> wanted, predicted;
    for (size_t i = 0; i < some.size(); ++i) {
      if (i == 0 || some[i].line != some[i - 1].line) {  // else a further part of a long sentence
        wanted.emplace_back();
        predicted.emplace_back();
      }
      for (const int64_t id : some[i].target) {
        if (id != ignore_label) wanted.back().push_back(names_[id]);
      }
      for (const double id : outcomes[i])
        predicted.back().push_back(names_[static_cast<size_t>(id)]);
    }
    return tag_metrics(wanted, predicted);
  }

 private:
  std::vector<TaggedSentence> read(const TableText& table, const TuningRequest& request) {
    return read_tagged_sentences(
        table, request.options.columns,
        [&](int64_t line, const std::string& problem) { problems.add(table.path, line, problem); });
  }

  std::vector<Example> examples_of(const std::vector<TaggedSentence>& sentences,
                                   const Labels& labels, const std::filesystem::path& table) {
    std::vector<Example> examples;
    std::vector<int64_t> split, unseen;
    for (const TaggedSentence& sentence : sentences) {
      const size_t before = examples.size();
      try {
        std::vector<int64_t> tags;
        for (const std::string& tag : sentence.tags) tags.push_back(labels.id_of(tag));
        const int64_t tagged = add_parts(sentence, tags, examples);
        if (tagged < std::max<int64_t>(std::ssize(tags), 1)) unseen.push_back(sentence.line);
      } catch (const Error& error) {
        problems.add(table, sentence.line, error.what());
      }
      if (examples.size() > before + 1) split.push_back(sentence.line);
    }
    warn_of_lines(table, split,
                  message("the sentence has over ", *limit.max_length,
                          " tokens, and is split between words; `max_length` sets that limit"));
    warn_of_lines(table, unseen, "a word or the whole sentence has no tokens, and is left out");
    return examples;
  }

  /// Adds as few rows as hold every word, and returns how many words have a token.
  int64_t add_parts(const TaggedSentence& sentence, const std::vector<int64_t>& tags,
                    std::vector<Example>& examples) const {
    // With the spaces of running text, a byte-level tokenizer gives what it will when predicting.
    std::vector<std::string> words = sentence.words;
    for (size_t i = 1; i < words.size(); ++i) words[i].insert(0, words[i].empty() ? "" : " ");
    const int64_t room = *limit.max_length - std::ssize(tokenizer.encode("").ids);
    int64_t tagged = 0;
    for (size_t first = 0, end = 0; first < words.size(); first = end) {
      for (int64_t used = 0; end < words.size(); ++end) {
        used += std::ssize(tokenizer.encode(words[end], {.special_tokens = false}).ids);
        if (used > room && end > first) break;
      }
      Example row{
          .line = sentence.line,
          .tokens = tokenizer.encode_words(std::span(words).subspan(first, end - first), limit)};
      const int64_t before = tagged;
      int64_t last_word = -1;
      for (const TokenSource& source : std::exchange(row.tokens.sources, {})) {
        const bool starts_word = source.word > last_word;
        row.target.push_back(starts_word ? tags[first + source.word] : ignore_label);
        last_word = std::max(last_word, source.word);
        tagged += starts_word ? 1 : 0;
      }
      row.length = std::ssize(row.target);
      if (tagged > before) examples.push_back(std::move(row));
    }
    return tagged;
  }

  std::vector<std::string> names_;
};

}  // namespace

std::unique_ptr<TuningTask> tagging_task(const TuningRequest& request) {
  return std::make_unique<Tagging>(request);
}

}  // namespace encore::io::detail
