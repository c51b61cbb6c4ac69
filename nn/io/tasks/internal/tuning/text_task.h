#pragma once

#include <functional>

#include <encore/nn/io/tasks/internal/tuning/task.h>

namespace encore::io::detail {

/// What the tasks on texts share.
class TextTask : public TuningTask {
 public:
  Files files_for_adapter() const final;

 protected:
  explicit TextTask(const TuningRequest& request);

  /// Reads both tables, with a text or a pair in each row. `wanted` is the column that the model
  /// should learn to give.
  void read_rows(const TuningRequest& request, const Column& wanted);
  /// Lets `encode` fill in each row's target, and then reports every bad row.
  void finish_rows(const TuningRequest& request, const std::function<void(Example&)>& encode);
  nn::ModelInput batch_of(const std::vector<Example>& some) const;

  Tokenizer tokenizer;
  EncodeOptions limit;
  Problems problems;

 private:
  std::vector<Example> read(const TableText& table, const FineTuningOptions& options,
                            const Column& wanted);
};

}  // namespace encore::io::detail
