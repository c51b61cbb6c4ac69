#include <encore/cli/commands.h>
#include <encore/cli/json.h>
#include <encore/cli/output.h>
#include <encore/cli/rows.h>
#include <encore/nn/io/hub/hub.h>
#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/tasks/predictor.h>
#include <encore/ops/autocast.h>

namespace encore::cli {
namespace {

using nn::Head;

/// The cells are the text and its pair.
std::vector<io::TableRow> rows_to_predict(const PredictFlags& flags, Head head) {
  std::vector<io::TableRow> rows = rows_of_arguments(flags.texts);
  for (io::TableRow& row : rows) row.cells.push_back(flags.pair);
  if (flags.table.empty()) return rows;
  io::Column text{.names = {"text", "sentence"}, .required = true, .is_prose = true};
  io::Column pair{.names = {"text_pair"}, .is_prose = true};
  if (head == Head::question_answering) {
    text.names = {"text", "question"};
    pair.names.emplace_back("context");
    pair.required = true;
  }
  return io::read_table(flags.table, {text, pair}, column_names(flags.columns));
}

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
  return {{"label", result.label}, {"score", result.score}, {"scores", scores}};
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

  void add(const io::TableRow& row) {
    inputs_.push_back(predictor_.prepare(row.cells[0].value_or(""), row.cells[1]));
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

}  // namespace

Status predict(const CommonFlags& common, const PredictFlags& flags) {
  const SetUp set_up(common);
  const io::Predictor predictor(io::resolve_model(flags.model),
                                {.device = set_up.device(), .overrides = common.overrides},
                                {.max_length = flags.max_length,
                                 .batch = flags.batch,
                                 .candidates = flags.candidates,
                                 .longest_answer = flags.longest_answer,
                                 .tag_whole_words = flags.whole_words,
                                 .warn = false});
  const Head head = predictor.model().head();
  if (head == Head::question_answering && flags.table.empty() && !flags.pair) {
    fail(flags.model, " answers questions about a context: give one with --pair, or use --data");
  }
  const Autocast precision(common.autocast);
  const std::vector<io::TableRow> rows = rows_to_predict(flags, head);
  if (!flags.table.empty())
    io::detail::warn_of_no_break_spaces(flags.table, rows, 2, predictor.tokenizer());
  Batcher batch(predictor, common.json);
  Status status = success;
  for (const io::TableRow& row : rows) {
    try {
      batch.add(row);
    } catch (const Error& error) {
      // One bad row does not cost the others their results.
      print_message("error", message(place_of(flags.table, row.line), ": ", error.what()));
      status = bad_input;
    }
    if (batch.size() == flags.batch) batch.flush();
  }
  batch.flush();
  if (const std::vector<int64_t>& lines = batch.truncated_lines(); !lines.empty()) {
    warn(message(place_of(flags.table, lines[0]),
                 lines.size() > 1 ? message(" and ", lines.size() - 1, " more were") : " was",
                 " truncated to ", predictor.max_length(),
                 " tokens; --max-length sets that limit"));
  }
  return status;
}

}  // namespace encore::cli
