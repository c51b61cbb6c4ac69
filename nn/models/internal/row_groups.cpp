#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include <encore/nn/models/internal/row_groups.h>
#include <encore/ops/join.h>
#include <encore/ops/view.h>

namespace encore::internal {
namespace {

/// Each group's longest row is its first.
std::vector<std::vector<size_t>> groups_of(const Lengths& lengths, double room) {
  std::vector<size_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  if (room > 0)
    std::ranges::stable_sort(order, std::greater(), [&](size_t row) { return lengths[row]; });
  std::vector<std::vector<size_t>> groups;
  for (const size_t row : order) {
    const int64_t longest = groups.empty() ? 0 : lengths[groups.back()[0]];
    const bool joins = !groups.empty() && longest - lengths[row] <= lengths[row] / 16 &&
                       static_cast<double>((std::ssize(groups.back()) + 1) * longest) <= room;
    (joins ? groups.back() : groups.emplace_back()).push_back(row);
  }
  return groups;
}

}  // namespace

Padded run_in_groups(const Tensor& x, const Lengths& lengths, double room,
                     const std::function<Tensor(const Tensor&, const Lengths&)>& run,
                     const std::function<int64_t(int64_t)>& frames) {
  Tensors rows = split(x, 1);
  for (const std::vector<size_t>& group : groups_of(lengths, room)) {
    Tensors members;
    Lengths counts;
    for (const size_t row : group) {
      members.push_back(
          pad(slice(rows[row], 1, 0, lengths[row]), 1, 0, lengths[group[0]] - lengths[row]));
      counts.push_back(lengths[row]);
    }
    members = split(run(concat(std::exchange(members, {}), 0), counts), 1);
    for (size_t i = 0; i < group.size(); ++i)
      rows[group[i]] = squeeze(slice(members[i], 1, 0, frames(counts[i])), 0);
  }
  return pad_rows(rows, 0, frames(x.size(1)));
}

}  // namespace encore::internal
