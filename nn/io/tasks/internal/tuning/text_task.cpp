#include <algorithm>

#include <encore/nn/internal/json.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/tasks/internal/tuning/text_task.h>
#include <encore/nn/io/text/internal/row_length.h>

namespace encore::io::detail {

TextTask::TextTask(const TuningRequest& request)
    : tokenizer(request.source.path()),
      limit{.max_length = longest_row(request.config, tokenizer, request.options.max_length),
            .warn = false} {
  files = request.source.read(file_groups::tokenizer);
  files.merge(request.source.read(file_groups::generation));
}

/// Without a config to give the model's type, `AutoTokenizer` needs to be told the class.
Files TextTask::files_for_adapter() const {
  Files named = files;
  std::string& text = named.try_emplace("tokenizer_config.json", "{}").first->second;
  internal::Json settings = internal::parse_json(text, "tokenizer_config.json");
  if (settings["tokenizer_class"].is_null()) {
    settings["tokenizer_class"] = tokenizer.class_name();
    text = settings.dump(2) + "\n";
  }
  return named;
}

void TextTask::read_rows(const TuningRequest& request, const Column& wanted) {
  rows = read(request.data, request.options, wanted);
  if (!request.eval.path.empty()) eval_rows = read(request.eval, request.options, wanted);
}

std::vector<Example> TextTask::read(const TableText& table, const FineTuningOptions& options,
                                    const Column& wanted) {
  const std::vector<TableRow> listed =
      table.rows({text_column(), pair_column(), wanted}, options.columns);
  const std::string& name = wanted.names[0];
  if (std::ranges::none_of(listed, [](const TableRow& row) { return row.cells[2].has_value(); })) {
    fail(table.path.string(), " has no column named ", name,
         ": add one, or pick one with `columns[\"", name, R"("] = "NAME"`)");
  }
  warn_of_no_break_spaces(table.path, listed, wanted.is_prose ? 3 : 2, tokenizer);
  std::vector<Example> examples;
  std::vector<int64_t> empty;
  for (const TableRow& row : listed) {
    if (strip(row.cells[2].value_or("")).empty()) {
      problems.add(table.path, row.line,
                   message("the ", name, " is empty; fill it in or remove the row"));
      continue;
    }
    if (strip(*row.cells[0]).empty()) empty.push_back(row.line);
    Encoding tokens = row.cells[1].value_or("").empty()
                          ? tokenizer.encode(*row.cells[0], limit)
                          : tokenizer.encode_pair(*row.cells[0], *row.cells[1], limit);
    tokens.sources = std::vector<TokenSource>();
    const int64_t length = std::ssize(tokens.ids);
    examples.push_back(
        {.line = row.line, .length = length, .tokens = std::move(tokens), .wanted = *row.cells[2]});
  }
  if (examples.empty()) problems.throw_if_any();
  warn_of_lines(table.path, empty, "the text is empty, and is used as it is");
  return examples;
}

void TextTask::finish_rows(const TuningRequest& request,
                           const std::function<void(Example&)>& encode) {
  for (const auto& [table, some] :
       {std::pair(&request.data.path, &rows), {&request.eval.path, &eval_rows}}) {
    std::vector<int64_t> truncated;
    for (Example& row : *some) {
      try {
        encode(row);
      } catch (const Error& error) {
        problems.add(*table, row.line, error.what());
      }
      if (row.tokens.dropped > 0) truncated.push_back(row.line);
    }
    warn_of_lines(
        *table, truncated,
        message("truncated to ", *limit.max_length, " tokens; `max_length` sets that limit"));
  }
  problems.throw_if_any();
}

nn::ModelInput TextTask::batch_of(const std::vector<Example>& some) const {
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

}  // namespace encore::io::detail
