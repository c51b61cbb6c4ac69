#include <encore/cli/commands.h>
#include <encore/cli/json.h>
#include <encore/cli/model.h>
#include <encore/cli/output.h>
#include <encore/cli/rows.h>
#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/tables/internal/table_text.h>
#include <encore/nn/io/tasks/clip_classifier.h>
#include <encore/nn/io/tasks/predictor.h>
#include <encore/nn/models/internal/families.h>
#include <encore/ops/autocast.h>

namespace encore::cli {
namespace {

using nn::Head;

Json entities_as_json(const std::vector<io::Entity>& entities) {
  Json items = Json::array();
  for (const io::Entity& entity : entities) {
    items.push_back({{"entity_group", entity.label},
                     {"score", entity.score},
                     {"word", entity.word},
                     {"start", entity.begin},
                     {"end", entity.end}});
  }
  return items;
}

/// A list for one mask, and a list of lists for several.
Json candidates_as_json(const std::vector<std::vector<io::Candidate>>& masks) {
  Json lists = Json::array();
  for (const std::vector<io::Candidate>& candidates : masks) {
    Json& items = lists.emplace_back(Json::array());
    for (const io::Candidate& candidate : candidates) {
      items.push_back({{"token", candidate.id},
                       {"token_str", candidate.token},
                       {"score", candidate.score},
                       {"sequence", candidate.sequence}});
    }
  }
  return lists.size() == 1 ? lists[0] : lists;
}

Json as_json(const io::Prediction& result, Head head, const std::vector<std::string>& labels) {
  if (head == Head::token_classification) return {{"entities", entities_as_json(result.entities)}};
  if (head == Head::masked_lm) return {{"candidates", candidates_as_json(result.candidates)}};
  if (head == Head::question_answering) {
    return {{"answer", result.answer},
            {"score", result.score},
            {"start", result.begin},
            {"end", result.end}};
  }
  Json scores = Json::object();
  for (size_t i = 0; i < labels.size(); ++i) scores[labels[i]] = result.scores[i];
  return {{"label", result.label},
          {"score", result.score},
          {"scores", scores},
          {"logits", result.logits}};
}

std::string as_text(const io::Prediction& result, Head head) {
  if (head == Head::classification || head == Head::question_answering) {
    return message(printable(head == Head::classification ? result.label : result.answer), "\t",
                   fixed(result.score, 4));
  }
  std::string line;
  for (const io::Entity& entity : result.entities) {
    line += message(line.empty() ? "" : "\t", printable(entity.word), " (", printable(entity.label),
                    " ", fixed(entity.score, 4), ")");
  }
  for (const std::vector<io::Candidate>& candidates : result.candidates) {
    const char* separator = line.empty() ? "" : "\t";
    for (const io::Candidate& candidate : candidates) {
      line += message(separator, printable(candidate.token), " (", fixed(candidate.score, 4), ")");
      separator = ", ";
    }
  }
  return line;
}

/// Gathers texts into batches, and prints their results in order.
class Batcher {
 public:
  Batcher(const io::Predictor& predictor, bool json)
      : predictor_(predictor), labels_(predictor.model().config().labels()), json_(json) {}

  void add(const io::TableRow& row, io::Predictor::Input input) {
    inputs_.push_back(std::move(input));
    lines_.push_back(row.line);
    if (inputs_.back().rows[0].dropped > 0) truncated_.push_back(row.line);
  }
  int64_t size() const { return std::ssize(inputs_); }
  const std::vector<int64_t>& truncated_lines() const { return truncated_; }

  void flush() {
    const Head head = predictor_.model().head();
    const std::vector<io::Prediction> results = predictor_(inputs_);
    for (size_t i = 0; i < results.size(); ++i) {
      if (json_) {
        Json line = as_json(results[i], head, labels_);
        line["line"] = lines_[i];
        line["truncated_tokens"] = inputs_[i].rows[0].dropped;
        print_json(line);
      } else {
        print_line(as_text(results[i], head));
      }
    }
    inputs_.clear();
    lines_.clear();
  }

 private:
  const io::Predictor& predictor_;
  std::vector<std::string> labels_;
  bool json_;
  std::vector<io::Predictor::Input> inputs_;
  std::vector<int64_t> lines_, truncated_;
};

io::Predictor open_predictor(const std::filesystem::path& folder, const nn::LoadOptions& load,
                             const PredictFlags& flags) {
  return io::Predictor(folder, load,
                       {.max_length = flags.max_length,
                        .batch = flags.batch,
                        .candidates = flags.candidates,
                        .longest_answer = flags.longest_answer,
                        .tag_whole_words = flags.whole_words,
                        .warn = false});
}

Status predict_texts(const io::Predictor& predictor, const CommonFlags& common,
                     const PredictFlags& flags) {
  const bool answers = predictor.model().head() == Head::question_answering;
  if (answers && flags.table.empty() && !flags.pair)
    fail(flags.model, " answers questions about a context: give one with --pair, or use --data");
  const std::vector<io::TableRow> rows =
      rows_of_pairs(flags.texts, flags.pair, flags.table, flags.columns, common.encoding,
                    answers ? io::detail::question_columns()
                            : std::vector{io::detail::text_column(), io::detail::pair_column()});
  if (!flags.table.empty())
    io::detail::warn_of_no_break_spaces(flags.table, rows, 2, predictor.tokenizer());
  Batcher batch(predictor, common.json);
  const Status status = for_each_row(
      rows, flags.table,
      [&](const io::TableRow& row) {
        return predictor.prepare(row.cells[0].value_or(""), row.cells[1]);
      },
      [&](const io::TableRow& row, io::Predictor::Input input) {
        batch.add(row, std::move(input));
        if (batch.size() == flags.batch) batch.flush();
      });
  batch.flush();
  warn_of_truncation(flags.table, batch.truncated_lines(), predictor.max_length());
  return status;
}

/// The command's texts are then the paths of clips.
Status predict_clips(const io::ClipClassifier& classifier, const CommonFlags& common,
                     const PredictFlags& flags) {
  if (flags.pair || flags.max_length)
    fail(flags.model, " classifies whole clips, so it takes no --pair or --max-length");
  std::vector<io::SpeechRow> rows;
  for (const std::string& file : flags.texts) rows.push_back({file});
  if (!flags.table.empty())
    rows = io::read_speech_manifest(flags.table, column_names(flags.columns), common.encoding);
  const std::vector<std::string> labels = classifier.model().config().labels();
  std::vector<std::vector<float>> clips;
  std::vector<const io::SpeechRow*> waiting;
  const auto flush = [&] {
    const std::vector<io::Prediction> results = classifier(std::exchange(clips, {}));
    for (size_t i = 0; i < results.size(); ++i) {
      Json line = as_json(results[i], Head::classification, labels);
      line["path"] = waiting[i]->path;
      if (waiting[i]->offset > 0) line["offset"] = waiting[i]->offset;
      common.json ? print_json(line)
                  : print_line(printable(waiting[i]->path) + "\t" +
                               as_text(results[i], Head::classification));
    }
    waiting.clear();
  };
  const Status status = for_each_row(
      rows, flags.table, [&](const io::SpeechRow& row) { return classifier.read(row.clip()); },
      [&](const io::SpeechRow& row, std::vector<float> clip) {
        clips.push_back(std::move(clip));
        waiting.push_back(&row);
        if (std::ssize(clips) == flags.batch) flush();
      });
  flush();
  return status;
}

bool classifies_clips(const std::filesystem::path& folder, const nn::LoadOptions& load) {
  const nn::Config config = io::detail::ModelFiles(folder).config(load.overrides);
  return !internal::reads_text(config) && internal::named_head(config) == Head::classification;
}

}  // namespace

Status predict(const CommonFlags& common, const PredictFlags& flags) {
  const SetUp set_up(common);
  const auto try_out = [&](const std::filesystem::path& folder, const nn::LoadOptions& load) {
    classifies_clips(folder, load) ? void(io::ClipClassifier(folder, load))
                                   : void(open_predictor(folder, load, flags));
  };
  const std::filesystem::path folder = find_model(flags.model, common, try_out);
  const nn::LoadOptions load{.device = set_up.device(), .overrides = common.overrides};
  const Autocast precision(common.autocast);
  if (classifies_clips(folder, load))
    return predict_clips(io::ClipClassifier(folder, load), common, flags);
  return predict_texts(open_predictor(folder, load, flags), common, flags);
}

}  // namespace encore::cli
