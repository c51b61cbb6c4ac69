#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include <encore/nn/train/trainer.h>

namespace encore::internal {

/// The losses of pieces and replicas, added up so as to give the loss of the whole.
struct Totals {
  /// The means, each times its count, and those counts.
  double weighted = 0, count = 0;
  /// The losses that have no count.
  double plain = 0;
  /// The rows that gave a loss.
  int64_t rows = 0;
  nn::Tallies tallies;
  std::vector<int64_t> skipped_rows;

  /// Reads the loss's value, which waits for the device. If that throws, nothing is added.
  void add(const nn::Loss& loss, int64_t its_rows);
  /// The same but for the value, which `add_value` must bring later.
  void add_unread(const nn::Loss& loss, int64_t its_rows);
  void add_value(double value, double its_count);
  void add(const Totals& other);
  /// NaN if no row gave one.
  double loss() const;

  std::string packed() const;
  static Totals unpacked(const std::string& bytes);
};

/// Calls the task's loss function, and checks what it returns.
nn::Loss loss_of(const AnyTask& task, const std::vector<const std::any*>& rows);

}  // namespace encore::internal
