#pragma once

#include <optional>

#include <encore/nn/io/tasks/internal/tuning/labels.h>

namespace encore::io::detail {

/// The part of classifying that texts and clips share. Each row has a class, a number, or a set of
/// classes, which the table writes as a list of them or as a 0 or a 1 for every class.
class RowLabels {
 public:
  /// `written` are the label cells of the request's `data`. It adds its settings to `load`.
  RowLabels(const std::vector<WrittenLabel>& written, const TuningRequest& request,
            nn::LoadOptions& load);

  bool are_classes() const { return !are_sets_ && !labels_->are_numbers(); }
  /// Sets the row's `target` or `number`, or throws why its label does not fit.
  void encode(Example& row) const;

  /// Runs the model on `input` with the rows' labels.
  nn::Loss loss(const nn::Model& model, nn::ModelInput input, const std::vector<Example>& some,
                Outcomes* outcomes) const;
  Metrics metrics(const std::vector<Example>& some, const Outcomes& outcomes) const;

 private:
  std::vector<WrittenLabel> items_in(const std::vector<WrittenLabel>& written);

  bool are_sets_;
  /// If each list has a 0 or a 1 for every class, their count. Otherwise zero.
  int64_t flags_ = 0;
  std::optional<Labels> labels_;
};

}  // namespace encore::io::detail
