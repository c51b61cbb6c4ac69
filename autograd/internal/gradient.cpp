#include <algorithm>
#include <functional>

#include <encore/autograd/internal/gradient.h>
#include <encore/autograd/internal/node.h>
#include <encore/core/internal/map.h>

namespace encore::internal {
namespace {

/// Adds row `i` of `parts` to row `places[i]` of `table`, and those beyond `places` to row `rest`.
void scatter(const Tensor& table, std::vector<int64_t> places, int64_t rest, const Tensor& parts) {
  const int64_t count = parts.size(0), width = parts.size(1);
  places.resize(count, rest);
  const Tensor index = tensor(places, table.device());
  IndexArgs args{view_of(table, {1, table.size(0), width}), view_of(index, {1, count, width}),
                 view_of(parts, {1, count, width})};
  args.index.strides = {0, 1, 0};
  backend_of(table).scatter_add(args);
}

}  // namespace

void Gradient::apply_factor() {
  if (!factor) return;
  const View all = flat_view(values, Access::write);
  backend_of(values).scale({{&all, 1}, *factor});
  factor.reset();
}

void Gradient::make_plain(const Shape& shape) {
  apply_factor();
  if (!rows) return;
  Tensor table = filled(shape, 0, values.dtype(), values.device());
  scatter(table, *rows, 0, values);
  *this = {std::move(table)};
}

bool Gradient::has_room_for_rows(const Shape& shape, int64_t count) const {
  return (rows || !defined()) && 2 * (count + (rows ? values.size(0) : 0)) <= shape[0];
}

void Gradient::add_rows(std::vector<int64_t> ids, const Tensor& parts) {
  apply_factor();
  std::vector<int64_t> held = rows ? *rows : std::vector<int64_t>(), all = held;
  std::ranges::copy_if(ids, std::back_inserter(all), [](int64_t id) { return id >= 0; });
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());

  const int64_t last = (rows ? values.size(0) - 1 : 0) + parts.size(0), width = parts.size(1);
  const auto places_of = [&](std::vector<int64_t> some) {
    for (int64_t& id : some) id = id < 0 ? last : std::ranges::lower_bound(all, id) - all.begin();
    return some;
  };
  Tensor grown = filled({last + 1, width}, 0, compute_type(parts.dtype()), parts.device());
  if (rows) scatter(grown, places_of(std::move(held)), last, values);
  scatter(grown, places_of(std::move(ids)), last, parts);
  fill(strided(grown, {width}, {1}, last * width), 0);
  *this = {std::move(grown), std::make_unique<const std::vector<int64_t>>(std::move(all))};
}

void Gradient::add(const Shape& shape, Gradient part) {
  if (!defined()) {
    if (!is_sole_owner(part.values)) part.values = copy_as(part.values, part.values.dtype());
    *this = std::move(part);
  } else if (part.rows && has_room_for_rows(shape, part.values.size(0))) {
    add_rows(*part.rows, part.values);
  } else {
    data_of(dense(shape)).storage->mark_written();
    part.rows ? scatter(values, *part.rows, 0, part.values)
              : map_into(values, Formula::add, {values, part.values});
  }
}

Gradient& gradient_of(const Tensor& leaf) { return data_of(leaf).autograd->grad; }

bool has_gradient(const Tensor& leaf) {
  return data_of(leaf).autograd && gradient_of(leaf).defined();
}

std::mutex& mutex_of(const Tensor& leaf) {
  static std::mutex mutexes[61];
  return mutexes[std::hash<const void*>()(&data_of(leaf)) % std::size(mutexes)];
}

}  // namespace encore::internal
