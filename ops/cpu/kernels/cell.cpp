// One step of a recurrent cell.

#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

/// A vector of one row's features, or what is left of them.
template <class T>
struct Place {
  std::array<T*, cells::part_count> row;
  int64_t size, first = 0;

  Lanes<T> get(cells::Part part, int64_t gate) const {
    const T* from = row[part] + gate * size + first;
    if constexpr (std::is_same_v<T, float>) {
      return first + Floats::width <= size ? load(from) : load(from, 0, size - first);
    } else {
      return *from;
    }
  }
  void set(cells::Part part, int64_t gate, Lanes<T> value) const {
    T* to = row[part] + gate * size + first;
    if constexpr (std::is_same_v<T, float>) {
      first + Floats::width <= size ? store(to, value) : store(to, value, 0, size - first);
    } else {
      *to = value;
    }
  }
};

template <class T>
[[gnu::flatten]] void step_row(const CellArgs& args, int64_t row) {
  Place<T> at{{}, args.size};
  for (size_t i = 0; i < at.row.size(); ++i)
    at.row[i] = data_if<T>(args.parts[i], row * args.parts[i].strides[0]);
  for (; at.first < args.size; at.first += std::is_same_v<T, float> ? Floats::width : 1)
    cells::step<Lanes<T>>(args.cell, at);
}

}  // namespace

void CpuBackend::cell(const CellArgs& args) {
  with_float_type(args.parts[cells::state].dtype, [&]<class T>(T) {
    for_ranges(args.rows, 8 * args.size, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) step_row<T>(args, row);
    });
  });
}

}  // namespace encore::internal::cpu_kernels
