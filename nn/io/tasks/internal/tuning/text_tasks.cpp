#include <algorithm>

#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/tables/table.h>
#include <encore/nn/io/tasks/internal/tuning/labels.h>
#include <encore/nn/io/tasks/internal/tuning/task.h>
#include <encore/nn/io/text/internal/row_length.h>
#include <encore/ops/reduce.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;

/// What the tasks on a table of texts share.
class TextTask : public TuningTask {
 protected:
  /// `wanted` is the column that the model should learn to give.
  TextTask(const fs::path& source, const FineTuningOptions& options, const Column& wanted)
      : tokenizer(source) {
    nn::Config config = nn::Config::read(source / "config.json");
    for (const std::string& assignment : options.load.overrides) config = config.with(assignment);
    limit = {.max_length = longest_row(config, tokenizer, options.max_length), .warn = false};
    std::vector<std::string> names{"generation_config.json"};
    for (const fs::path& file : tokenizer.files()) names.push_back(file.filename());
    files = read_files(source, names);
    rows = read(options.data, options, wanted);
    if (!options.eval.empty()) eval_rows = read(options.eval, options, wanted);
  }

  /// Lets `encode` fill in each row's target, and then reports every bad row.
  void finish_rows(const FineTuningOptions& options, const std::function<void(Example&)>& encode) {
    for (const auto& [table, some] :
         {std::pair(&options.data, &rows), {&options.eval, &eval_rows}}) {
      std::vector<int64_t> truncated;
      for (Example& row : *some) {
        try {
          encode(row);
        } catch (const Error& error) {
          problems_.add(*table, row.line, error.what());
        }
        if (row.tokens.dropped > 0) truncated.push_back(row.line);
      }
      warn_of_lines(
          *table, truncated,
          message("truncated to ", *limit.max_length, " tokens; `max_length` sets that limit"));
    }
    problems_.throw_if_any();
  }

  nn::ModelInput batch_of(const std::vector<Example>& some) const {
    std::vector<Encoding> texts;
    texts.reserve(some.size());
    for (const Example& row : some) texts.push_back(row.tokens);
    nn::ModelInput input = tokenizer.batch(texts);
    // Moved at once, so that every device holds what a dry run does.
    for (Tensor* x : {&input.values, &input.token_types}) {
      if (x->defined()) *x = x->to(model->device());
    }
    return input;
  }

  Tokenizer tokenizer;
  EncodeOptions limit;

 private:
  std::vector<Example> read(const fs::path& table, const FineTuningOptions& options,
                            const Column& wanted) {
    const Column text{.names = {"text", "sentence"}, .required = true, .is_prose = true};
    const Column pair{.names = {"text_pair"}, .is_prose = true};
    const std::vector<TableRow> listed = read_table(table, {text, pair, wanted}, options.columns);
    const std::string& name = wanted.names[0];
    if (std::ranges::none_of(listed,
                             [](const TableRow& row) { return row.cells[2].has_value(); })) {
      fail(table.string(), " has no column named ", name, ": add one, or pick one with `columns[\"",
           name, R"("] = "NAME"`)");
    }
    warn_of_no_break_spaces(table, listed, wanted.is_prose ? 3 : 2, tokenizer);
    std::vector<Example> examples;
    std::vector<int64_t> empty;
    for (const TableRow& row : listed) {
      if (strip(row.cells[2].value_or("")).empty()) {
        problems_.add(table, row.line,
                      message("the ", name, " is empty; fill it in or remove the row"));
        continue;
      }
      if (strip(*row.cells[0]).empty()) empty.push_back(row.line);
      Encoding tokens = row.cells[1].value_or("").empty()
                            ? tokenizer.encode(*row.cells[0], limit)
                            : tokenizer.encode_pair(*row.cells[0], *row.cells[1], limit);
      tokens.sources = {};
      const int64_t length = std::ssize(tokens.ids);
      examples.push_back({.line = row.line,
                          .length = length,
                          .tokens = std::move(tokens),
                          .wanted = *row.cells[2]});
    }
    if (examples.empty()) problems_.throw_if_any();
    warn_of_lines(table, empty, "the text is empty, and is used as it is");
    return examples;
  }

  Problems problems_;
};

class Labelling final : public TextTask {
 public:
  Labelling(const fs::path& source, const FineTuningOptions& options)
      : TextTask(source, options, {{"label", "target", "labels"}}) {
    nn::LoadOptions load = options.load;
    load.head = nn::Head::classification;
    load.new_head |=
        !has_tensor(source, "classifier.weight") || !has_tensor(source, "pooler.dense.weight");
    const Labels labels(rows, nn::Config::read(source / "config.json"), load.new_head,
                        options.data);
    finish_rows(options, [&](Example& row) { labels.encode(row); });
    are_numbers_ = labels.are_numbers();
    for (const std::string& assignment : labels.overrides()) load.overrides.push_back(assignment);
    model = nn::load_model(source, load);
  }

  nn::Loss loss(const std::vector<Example>& some, bool scores) const override {
    std::vector<float> numbers;
    std::vector<int64_t> ids;
    for (const Example& row : some)
      are_numbers_ ? numbers.push_back(row.number) : ids.push_back(row.target[0]);
    nn::ModelInput input = batch_of(some);
    input.labels = are_numbers_ ? tensor(numbers, model->device()) : tensor(ids, model->device());
    const nn::ModelOutput output = (*model)(input);
    nn::Loss result(output);
    if (!scores || are_numbers_) return result;
    const std::vector<int64_t> best = argmax(output.logits, -1).to_vector<int64_t>();
    for (size_t i = 0; i < best.size(); ++i) {
      result.tallies["answers"] += 1;
      result.tallies["right answers"] += best[i] == ids[i] ? 1 : 0;
    }
    return result;
  }

 private:
  bool are_numbers_;
};

class Rewriting final : public TextTask {
 public:
  Rewriting(const fs::path& source, const FineTuningOptions& options)
      : TextTask(source, options, {.names = {"target", "label"}, .is_prose = true}) {
    if (options.load.new_head)
      fail(
          "a T5 writes with its tokenizer's vocabulary, so it takes no `load.new_head`: leave that "
          "out");
    finish_rows(options, [&](Example& row) {
      const Encoding target = tokenizer.encode(row.wanted, limit);
      row.target = target.ids;
      row.tokens.dropped += target.dropped;
    });
    nn::LoadOptions load = options.load;
    load.head = nn::Head::generation;
    model = nn::load_model(source, load);
  }

  nn::Loss loss(const std::vector<Example>& some, bool /*scores*/) const override {
    nn::ModelInput input = batch_of(some);
    for (const Example& row : some) input.targets.push_back(row.target);
    input.output_logits = false;
    return (*model)(input);
  }
};

}  // namespace

std::unique_ptr<TuningTask> labelling_task(const fs::path& source,
                                           const FineTuningOptions& options) {
  return std::make_unique<Labelling>(source, options);
}

std::unique_ptr<TuningTask> rewriting_task(const fs::path& source,
                                           const FineTuningOptions& options) {
  return std::make_unique<Rewriting>(source, options);
}

}  // namespace encore::io::detail
