// A class, a number or a set of classes for each text or clip.

#include <encore/nn/io/tasks/internal/tuning/row_labels.h>
#include <encore/nn/io/tasks/internal/tuning/speech_task.h>
#include <encore/nn/io/tasks/internal/tuning/text_task.h>

namespace encore::io::detail {
namespace {

/// `Input` is `TextTask` or `SpeechTask`.
template <class Input>
class Labelling : public Input {
 public:
  nn::Loss loss(const std::vector<Example>& some, Outcomes* outcomes) const override {
    return labels->loss(*this->model, this->batch_of(some), some, outcomes);
  }
  Metrics metrics(const std::vector<Example>& some, const Outcomes& outcomes) const override {
    return labels->metrics(some, outcomes);
  }

 protected:
  template <class... Arguments>
  explicit Labelling(const Arguments&... arguments) : Input(arguments...) {}

  std::optional<RowLabels> labels;
};

class TextLabelling final : public Labelling<TextTask> {
 public:
  explicit TextLabelling(const TuningRequest& request) : Labelling(request) {
    nn::LoadOptions load = request.load_with(nn::Head::classification);
    read_rows(request, label_column());
    std::vector<WrittenLabel> written;
    for (const Example& row : rows) written.push_back({row.line, row.wanted});
    const RowLabels& known = labels.emplace(written, request, load);
    finish_rows(request, [&](Example& row) { known.encode(row); });
    model = request.source.load(load);
  }
};

class ClipLabelling final : public Labelling<SpeechTask> {
 public:
  explicit ClipLabelling(const TuningRequest& request)
      : Labelling(request, label_column(), "labels: add a column named label") {
    nn::LoadOptions load = request.load_with(nn::Head::classification);
    std::vector<WrittenLabel> written;
    for (const SpeechRow& row : listed) {
      if (!row.text.value_or("").empty()) written.push_back({row.line, *row.text});
    }
    const RowLabels& known = labels.emplace(written, request, load);
    if (!known.are_classes()) {
      fail(request.data.path.string(), " has fractions or lists for labels, but a speech ",
           "classifier gives each clip one class");
    }
    files = processor_files(request);
    model = request.source.load(load);
    check_rows(request, [&](Example& row) {
      if (row.wanted.empty()) fail("the label is empty; fill it in or remove the row");
      known.encode(row);
    });
  }
};

}  // namespace

std::unique_ptr<TuningTask> labelling_task(const TuningRequest& request) {
  return std::make_unique<TextLabelling>(request);
}

std::unique_ptr<TuningTask> clip_labelling_task(const TuningRequest& request) {
  return std::make_unique<ClipLabelling>(request);
}

}  // namespace encore::io::detail
