#include <algorithm>

#include <encore/nn/io/tables/internal/list_cells.h>
#include <encore/nn/io/tasks/internal/tuning/row_labels.h>
#include <encore/nn/models/internal/families.h>

namespace encore::io::detail {
namespace {

constexpr std::string_view multi_label = "multi_label_classification";

std::optional<bool> flag_in(std::string_view item) {
  if (item == "1" || item == "1.0" || item == "1." || item == "true") return true;
  if (item == "0" || item == "0.0" || item == "0." || item == "false") return false;
  return std::nullopt;
}

bool are_flags(const std::vector<std::string>& items, int64_t count) {
  return std::ssize(items) == count && std::ranges::all_of(items, [](const std::string& item) {
           return flag_in(item).has_value();
         });
}

/// A label that is no list is a set of one.
std::vector<std::string> set_in(const std::string& cell) {
  if (auto items = list_in(cell)) return std::move(*items);
  if (cell.starts_with('['))
    fail("the label ", cell, R"( is not a whole list of labels, such as ["a", "b"]; correct it)");
  return {cell};
}

}  // namespace

RowLabels::RowLabels(const std::vector<WrittenLabel>& written, const TuningRequest& request,
                     nn::LoadOptions& load)
    : are_sets_(std::ranges::any_of(
          written, [](const WrittenLabel& label) { return list_in(label.text).has_value(); })) {
  const std::string problem = request.config.text("problem_type", "");
  const int64_t classes = std::ssize(request.config.labels());
  const std::string table = request.data.path.string();
  const char* remedy = request.is_for_training ? "; make a new head with `load.new_head`" : "";
  const bool obeys_config = !load.new_head || request.config.is_overridden("problem_type");
  if (obeys_config && are_sets_ && problem != multi_label) {
    fail(table, " has lists of labels, but the model's problem_type is not ", multi_label, remedy);
  }
  if (!load.new_head && problem == "regression" && classes > 1)
    fail("the model's head gives ", classes, " numbers, but a label can be only one", remedy);
  are_sets_ = are_sets_ || (obeys_config && problem == multi_label);

  labels_.emplace(are_sets_ ? items_in(written) : written, request, load.new_head,
                  are_sets_ ? Labels::Use::as_items : Labels::Use::of_a_row);
  if (flags_ > 0 && flags_ != std::ssize(labels_->names())) {
    fail(table, " has a 0 or a 1 for each of ", flags_, " classes, but the model has ",
         labels_->names().size(), remedy);
  }
  const std::string_view chosen = are_sets_       ? multi_label
                                  : are_classes() ? "single_label_classification"
                                                  : "regression";
  // The speech heads have no such setting.
  labels_->add_overrides(load, internal::reads_text(request.config) ? chosen : "");
}

std::vector<WrittenLabel> RowLabels::items_in(const std::vector<WrittenLabel>& written) {
  std::vector<WrittenLabel> all;
  std::map<int64_t, size_t> rows_of_flags;
  for (const WrittenLabel& label : written) {
    const std::optional<std::vector<std::string>> items = list_in(label.text);
    if (!items && !label.text.starts_with('[')) all.push_back(label);
    if (!items) continue;
    for (const std::string& item : *items) all.push_back({label.line, item});
    if (items->size() > 1 && are_flags(*items, std::ssize(*items)))
      ++rows_of_flags[std::ssize(*items)];
  }
  // As a list of ids, `[0, 1]` is plausible only beside other ids or other lengths.
  for (const auto& [count, rows] : rows_of_flags) {
    if (count == 2 ? rows == written.size() : 2 * rows > written.size()) flags_ = count;
  }
  if (flags_ > 0) all.clear();
  for (int64_t id = 0; id < flags_; ++id) all.push_back({written[0].line, message(id)});
  return all;
}

void RowLabels::encode(Example& row) const {
  if (labels_->are_numbers()) {
    row.number = labels_->number_of(row.wanted);
    return;
  }
  const std::vector<std::string> items = are_sets_ ? set_in(row.wanted) : std::vector{row.wanted};
  if (flags_ > 0 && !are_flags(items, flags_))
    fail("the label ", row.wanted, " does not have a 0 or a 1 for each of the ", flags_,
         " classes; correct it");
  for (int64_t at = 0; at < std::ssize(items); ++at) {
    if (flags_ == 0 || flag_in(items[at]) == true)
      row.target.push_back(flags_ > 0 ? at : labels_->id_of(items[at]));
  }
}

nn::Loss RowLabels::loss(const nn::Model& model, nn::ModelInput input,
                         const std::vector<Example>& some, Outcomes* outcomes) const {
  const int64_t rows = std::ssize(some), classes = std::ssize(labels_->names());
  std::vector<float> numbers(are_sets_ ? rows * classes : 0);
  std::vector<int64_t> ids;
  for (int64_t i = 0; i < rows; ++i) {
    if (labels_->are_numbers()) numbers.push_back(some[i].number);
    for (const int64_t id : some[i].target) {
      if (are_sets_) numbers[i * classes + id] = 1;
      ids.push_back(id);
    }
  }
  input.labels = are_classes() ? tensor(ids, model.device())
                               : tensor(numbers, are_sets_ ? Shape{rows, classes} : Shape{rows},
                                        model.device());
  const nn::ModelOutput output = model(input);
  if (outcomes == nullptr) return output;

  const std::vector<float> logits = output.logits.to_vector();
  const int64_t width = std::ssize(logits) / rows;
  for (int64_t i = 0; i < rows; ++i) {
    const auto own = std::span(logits).subspan(i * width, width);
    std::vector<double>& outcome = outcomes->emplace_back();
    if (labels_->are_numbers()) outcome = {own[0]};
    if (are_classes()) outcome = {static_cast<double>(std::ranges::max_element(own) - own.begin())};
    for (int64_t id = 0; are_sets_ && id < width; ++id) {
      if (own[id] > 0) outcome.push_back(static_cast<double>(id));
    }
  }
  return output;
}

Metrics RowLabels::metrics(const std::vector<Example>& some, const Outcomes& outcomes) const {
  std::vector<double> numbers, predicted_numbers;
  std::vector<int64_t> ids, predicted_ids;
  Targets sets, predicted_sets;
  for (size_t i = 0; i < some.size(); ++i) {
    if (are_sets_) {
      sets.push_back(some[i].target);
      predicted_sets.emplace_back(outcomes[i].begin(), outcomes[i].end());
    } else if (are_classes()) {
      ids.push_back(some[i].target[0]);
      predicted_ids.push_back(static_cast<int64_t>(outcomes[i][0]));
    } else {
      numbers.push_back(some[i].number);
      predicted_numbers.push_back(outcomes[i][0]);
    }
  }
  if (are_sets_) return multi_label_metrics(sets, predicted_sets, std::ssize(labels_->names()));
  return are_classes() ? class_metrics(ids, predicted_ids)
                       : regression_metrics(numbers, predicted_numbers);
}

}  // namespace encore::io::detail
