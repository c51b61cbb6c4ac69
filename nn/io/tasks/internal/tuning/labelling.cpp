// A class, a number or a set of classes for each text or clip.

#include <encore/nn/io/tasks/internal/tuning/row_labels.h>
#include <encore/nn/io/tasks/internal/tuning/speech_task.h>
#include <encore/nn/io/tasks/internal/tuning/text_task.h>

namespace encore::io::detail {
namespace {

class TextLabelling final : public TextTask {
 public:
  explicit TextLabelling(const TuningRequest& request) : TextTask(request) {
    nn::LoadOptions load = request.load_with(nn::Head::classification);
    read_rows(request, label_column());
    std::vector<WrittenLabel> written;
    for (const Example& row : rows) written.push_back({row.line, row.wanted});
    const RowLabels& labels = labels_.emplace(written, request, load);
    finish_rows(request, [&](Example& row) { labels.encode(row); });
    model = request.source.load(load);
  }

  nn::Loss loss(const std::vector<Example>& some, Outcomes* outcomes) const override {
    return labels_->loss(*model, batch_of(some), some, outcomes);
  }
  Metrics metrics(const std::vector<Example>& some, const Outcomes& outcomes) const override {
    return labels_->metrics(some, outcomes);
  }

 private:
  std::optional<RowLabels> labels_;
};

class ClipLabelling final : public SpeechTask {
 public:
  explicit ClipLabelling(const TuningRequest& request)
      : SpeechTask(request, label_column(), "labels: add a column named label") {
    nn::LoadOptions load = request.load_with(nn::Head::classification);
    std::vector<WrittenLabel> written;
    for (const SpeechRow& row : listed) {
      if (!row.text.value_or("").empty()) written.push_back({row.line, *row.text});
    }
    const RowLabels& labels = labels_.emplace(written, request, load);
    if (!labels.are_classes()) {
      fail(request.data.path.string(), " has fractions or lists for labels, but a speech ",
           "classifier gives each clip one class");
    }
    files = processor_files(request);
    model = request.source.load(load);
    check_rows(request, [&](Example& row) {
      if (row.wanted.empty()) fail("the label is empty; fill it in or remove the row");
      labels.encode(row);
    });
  }

  nn::Loss loss(const std::vector<Example>& some, Outcomes* outcomes) const override {
    return labels_->loss(*model, batch_of(some), some, outcomes);
  }
  Metrics metrics(const std::vector<Example>& some, const Outcomes& outcomes) const override {
    return labels_->metrics(some, outcomes);
  }

 private:
  std::optional<RowLabels> labels_;
};

}  // namespace

std::unique_ptr<TuningTask> labelling_task(const TuningRequest& request) {
  return std::make_unique<TextLabelling>(request);
}

std::unique_ptr<TuningTask> clip_labelling_task(const TuningRequest& request) {
  return std::make_unique<ClipLabelling>(request);
}

}  // namespace encore::io::detail
