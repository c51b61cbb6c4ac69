#include <encore/core/error.h>
#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>
#include <encore/ops/cpu/kernels/map.h>

namespace encore::internal::cpu_kernels {
namespace {

constexpr int64_t chunk = 1024;

template <class F, class T>
void apply_to_line(int64_t count, T* out, const Inputs<T>& in) {
  // An operand that the formula lacks repeats the first, and the compiler drops its load.
  const auto operand = [&](int i) { return in[i < F::operands ? i : 0]; };
  transform(
      count, out, [](auto... x) { return F::apply(x...); }, in[0], operand(1), operand(2),
      operand(3));
}

/// Where a row, counted over all dimensions but the last, starts.
int64_t row_offset(const View& view, int64_t row) {
  int64_t offset = 0;
  for (int dim = view.shape.rank() - 2; dim > 0; --dim) {
    offset += row % view.shape[dim] * view.strides[dim];
    row /= view.shape[dim];
  }
  return offset + row * view.strides[0];
}

template <class T>
void map_lines(const MapArgs& args, int operands, LineFunction<T> function) {
  const View& out = args.out;
  const int64_t columns = out.shape[-1];
  const int64_t longest = std::min(columns, chunk);
  const int64_t chunks = ceil_div(columns, chunk);
  const int64_t rows = out.shape.product(0, out.shape.rank() - 1);
  const auto run = [&](int64_t begin, int64_t end) {
    alignas(64) T buffers[max_operands + 1][chunk];
    Inputs<T> in{};
    for (int i = 0; i < operands; ++i) {
      if (args.operands[i].view) continue;
      const double constant = args.operands[i].constant;
      const T value = std::is_integral_v<T> ? T(truncate(constant)) : T(constant);
      std::fill_n(buffers[i], longest, value);
      in[i] = buffers[i];
    }
    for (int64_t item = begin; item < end; ++item) {
      const int64_t row = chunks == 1 ? item : item / chunks;
      const int64_t column = (item - row * chunks) * chunk;
      const int64_t count = std::min(chunk, columns - column);
      const auto start = [&](const View& view) {
        return row_offset(view, row) + column * view.strides[-1];
      };
      for (int i = 0; i < operands; ++i) {
        const View& view = args.operands[i].view;
        if (view) in[i] = read_line(view, start(view), count, view.strides[-1], buffers[i]);
      }
      const int64_t offset = start(out);
      T* result = line_or(out, offset, out.strides[-1], buffers[max_operands]);
      function(count, result, in);
      if (result == buffers[max_operands]) store_line(out, offset, count, out.strides[-1], result);
    }
  };
  rows* chunks == 1 ? run(0, 1) : for_ranges(rows * chunks, longest, run);
}

}  // namespace

template <class T>
LineFunction<T> line_function(Formula formula) {
  LineFunction<T> function = nullptr;
  visit_formula(formula, [&]<class F>(F) {
    if constexpr (F::serves_integers || !std::is_integral_v<T>) function = apply_to_line<F, T>;
  });
  if (function == nullptr) fail("map: this formula has no integer form");
  return function;
}

template LineFunction<float> line_function(Formula);
template LineFunction<double> line_function(Formula);

void CpuBackend::map(const MapArgs& args) {
  int operands = 0;
  visit_formula(args.formula, [&]<class F>(F) { operands = F::operands; });
  with_compute_type(args.compute,
                    [&]<class T>(T) { map_lines(args, operands, line_function<T>(args.formula)); });
}

void CpuBackend::cast_each(const CastArgs& args) {
  for (const auto& [from, to] : args.pairs)
    map({Formula::copy, compute_type(promote(from.dtype, to.dtype)), {{{from}}}, to});
}

}  // namespace encore::internal::cpu_kernels
