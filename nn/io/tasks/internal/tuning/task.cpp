#include <utility>

#include <encore/nn/io/tables/internal/tagged_sentences.h>
#include <encore/nn/io/tasks/internal/tuning/labels.h>
#include <encore/nn/io/tasks/internal/tuning/task.h>
#include <encore/nn/models/internal/families.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;
using nn::Head;

bool has(const TuningRequest& request, const Column& column) {
  return request.options.columns.contains(column.names[0]) || request.data.has_column(column.names);
}

/// Where a table has the columns of two tasks, `columns` decides, and then the model's head.
bool wants_tags(const TuningRequest& request, Head head) {
  // What is wrong with a tagger's table that suits neither task is best said by the tags' reader.
  if (!has_tagged_sentences(request.data, request.options.columns))
    return head == Head::token_classification && !has(request, text_column());
  const TableText& data = request.data;
  if (head == Head::token_classification || !request.options.columns.empty() || is_conll(data) ||
      !has(request, text_column()) || !has(request, label_column())) {
    return true;
  }
  // `labels` may be the tags of the words, or the labels of the text.
  return !data.has_column({"label", "target"}) && has_lists_of_words(data);
}

bool wants_clip_labels(const TuningRequest& request, Head head) {
  const auto& columns = request.options.columns;
  if (columns.contains("label") || columns.contains("text")) return columns.contains("label");
  const bool is_classifier = head == Head::classification;
  if (!request.is_for_training) return is_classifier;
  const bool has_transcripts = has(request, transcript_column());
  return has(request, label_column()) ? is_classifier || !has_transcripts
                                      : is_classifier && !has_transcripts;
}

}  // namespace

nn::Dataset<Example> TuningTask::dataset_of(const std::vector<Example>& some) const {
  nn::Dataset<Example> data{std::ssize(some), [this, &some](int64_t index) {
                              Example row = loaded(some[index]);
                              row.index = index;
                              return row;
                            }};
  for (const Example& row : some) data.lengths.push_back(row.length);
  return data;
}

TuningRequest::TuningRequest(const fs::path& model, FineTuningOptions given, bool trains)
    : source(model),
      options(std::move(given)),
      config(source.config(options.load.overrides)),
      data(options.data, options.encoding),
      eval(options.eval, options.encoding),
      is_for_training(trains) {
  if (options.data.empty()) fail("there is no table to ", trains ? "train" : "evaluate", " on");
}

nn::LoadOptions TuningRequest::load_with(Head head) const {
  nn::LoadOptions load = options.load;
  load.head = head;
  if (load.new_head || source.has_trained_head(config, head)) return load;
  const std::string name = source.path().string();
  const Head own = internal::named_head(config);
  if (own == Head::token_classification && head == Head::classification) {
    fail(name, " tags tokens, but ", options.data.string(),
         " has no columns named tokens and ner_tags",
         is_for_training ? ": add them, or make it a classifier of whole texts with `load.new_head`"
                         : "");
  }
  if (!is_for_training) {
    fail(name, " has no trained head for the task of ", options.data.string(),
         ": use a model that was fine-tuned for it, or train one");
  }
  if (own == Head::classification && source.has_trained_head(config, own))
    warn(message(name, " is a classifier, and gets a new head for the task of ",
                 options.data.string()));
  load.new_head = true;
  return load;
}

std::unique_ptr<TuningTask> task_for(const TuningRequest& request) {
  const Head head = internal::named_head(request.config);
  if (request.config.text("model_type", "") == "t5") return rewriting_task(request);
  if (internal::reads_text(request.config))
    return wants_tags(request, head) ? tagging_task(request) : labelling_task(request);
  return wants_clip_labels(request, head) ? clip_labelling_task(request)
                                          : transcription_task(request);
}

void Problems::add(const fs::path& table, int64_t line, std::string_view problem) {
  problems_.push_back(message(table.string(), ", line ", line, ": ", problem));
}

void Problems::throw_if_any() {
  if (!problems_.empty()) throw BadRows(std::exchange(problems_, {}));
}

}  // namespace encore::io::detail
