#include <algorithm>

#include <encore/nn/train/internal/packet.h>
#include <encore/nn/train/internal/totals.h>

namespace encore::internal {

void Totals::add(const nn::Loss& loss, int64_t its_rows) {
  if (loss.value.defined() && loss.value.device() == meta()) {
    add_value(NAN, loss.count);
  } else if (loss.value.defined()) {
    // Reading a float as a double would allocate.
    add_value(
        loss.value.dtype() == DType::f32 ? loss.value.item<float>() : loss.value.item<double>(),
        loss.count);
  }
  add_unread(loss, its_rows);
}

void Totals::add_unread(const nn::Loss& loss, int64_t its_rows) {
  if (loss.value.defined()) {
    count += loss.count;
    rows += its_rows;
  }
  for (const auto& [name, amount] : loss.tallies) tallies[name] += amount;
}

void Totals::add_value(double value, double its_count) {
  (its_count > 0 ? weighted : plain) += its_count > 0 ? value * its_count : value;
}

void Totals::add(const Totals& other) {
  weighted += other.weighted;
  count += other.count;
  plain += other.plain;
  rows += other.rows;
  for (const auto& [name, amount] : other.tallies) tallies[name] += amount;
  skipped_rows.insert(skipped_rows.end(), other.skipped_rows.begin(), other.skipped_rows.end());
  std::ranges::sort(skipped_rows);
}

double Totals::loss() const {
  if (rows == 0) return NAN;
  if (count > 0 && plain != 0) {
    fail("the loss function gave a count for some rows, but a count of 0 and a loss of ", plain,
         " for others: a mean over nothing must be 0");
  }
  return count > 0 ? weighted / count : plain;
}

std::string Totals::packed() const {
  return pack(weighted, count, plain, rows, tallies, skipped_rows);
}

Totals Totals::unpacked(const std::string& bytes) {
  Totals all;
  unpack(bytes, all.weighted, all.count, all.plain, all.rows, all.tallies, all.skipped_rows);
  return all;
}

nn::Loss loss_of(const AnyTask& task, const std::vector<const std::any*>& rows) {
  nn::Loss loss = task.loss(rows);
  if (loss.value.defined() && loss.value.numel() != 1) {
    fail("the loss function must give one element, not shape ", loss.value.shape(),
         ": take the mean or the sum");
  }
  if (!(loss.count >= 0 && std::isfinite(loss.count))) {
    fail("a loss's count must be what it is a mean over, or 0 for a sum, got ", loss.count);
  }
  return loss;
}

}  // namespace encore::internal
