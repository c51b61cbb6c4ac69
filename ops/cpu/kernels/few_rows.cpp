// A few rows times a weight as it lies, which is all that memory has time for: each result is a
// sum along one row of each.

#include <encore/ops/cpu/kernels/few_rows.h>
#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

constexpr int64_t most_rows = 32;
/// The sums of that many rows and columns fill the registers.
constexpr int64_t rows_at_once = 4, columns_at_once = Floats::width == 16 ? 6 : 3;

using Columns = std::array<const float*, columns_at_once>;
using Sums = std::array<std::array<float, columns_at_once>, rows_at_once>;

/// Meanwhile it asks for what lies `ahead` of columns `[first, last)`.
template <int64_t Rows>
[[gnu::flatten, gnu::noinline]] void dot_products(const float* a, int64_t k, const Columns& b,
                                                  Sums& results, int64_t ahead, int64_t first,
                                                  int64_t last) {
  Floats::Packet sums[Rows][columns_at_once]{};
  const auto step = [&](int64_t p, int64_t lanes) {
    Floats::Packet columns[columns_at_once];
#pragma GCC unroll 6
    for (int64_t j = 0; j < columns_at_once; ++j) columns[j] = load(b[j] + p, 0, lanes).packet;
#pragma GCC unroll 4
    for (int64_t i = 0; i < Rows; ++i) {
      const Floats row = load(a + i * k + p, 0, lanes);
#pragma GCC unroll 6
      for (int64_t j = 0; j < columns_at_once; ++j)
        sums[i][j] = packets::pmadd(row.packet, columns[j], sums[i][j]);
    }
  };
  int64_t p = 0;
  for (; p + Floats::width <= k; p += Floats::width) {
    for (int64_t j = first; p % 16 == 0 && j < last; ++j)
      __builtin_prefetch(b[j] + ahead + p, 0, 2);
    step(p, Floats::width);
  }
  if (p < k) step(p, k - p);
#pragma GCC unroll 4
  for (int64_t i = 0; i < Rows; ++i) {
#pragma GCC unroll 6
    for (int64_t j = 0; j < columns_at_once; ++j) results[i][j] = packets::predux(sums[i][j]);
  }
}

}  // namespace

bool has_few_rows(const MatmulArgs& args) {
  // Each result ends with a sum across a vector, which costs more than packing if rows are short.
  constexpr int64_t depth_per_row = 12;
  const int64_t most = std::clamp(args.a.shape[2] / depth_per_row, 2 * rows_at_once, most_rows);
  return args.out.dtype != DType::f64 && args.out.shape[0] == 1 && args.out.shape[1] <= most &&
         args.b.strides[1] == 1 && !args.accumulate && args.out.dtype == args.b.dtype;
}

void multiply_few_rows(const MatmulArgs& args) {
  const int64_t m = args.out.shape[1];
  const int64_t n = args.out.shape[2];
  const int64_t k = args.a.shape[2];
  const Scratch<float> rows(m * k);
  for (int64_t i = 0; i < m; ++i)
    load_line(args.a, i * args.a.strides[1], k, args.a.strides[2], &rows[i * k]);
  const bool is_wide = args.out.dtype == DType::f32;
  const Scratch<float> wide(is_wide ? 0 : (m + 1) * n);
  float* const out = line_or(args.out, 0, 1, wide.data());
  const float* const bias =
      args.bias ? read_line(args.bias, 0, n, 1, is_wide ? nullptr : out + m * n) : nullptr;

  // A tile's columns are far apart, so that from tile to tile each runs on through memory.
  const int64_t tiles = ceil_div(n, columns_at_once);
  const int64_t passes = ceil_div(m, rows_at_once);
  for_ranges(tiles, k * columns_at_once / 2, [&](int64_t begin, int64_t end) {
    constexpr std::array kernels{dot_products<1>, dot_products<2>, dot_products<3>,
                                 dot_products<4>};
    const Scratch<float> widened(is_wide ? 0 : k * columns_at_once);
    for (int64_t tile = begin; tile < end; ++tile) {
      Columns columns{};
      for (int64_t j = 0; j < columns_at_once; ++j) {
        columns[j] = read_line(args.b, std::min(tile + j * tiles, n - 1) * args.b.strides[2], k, 1,
                               is_wide ? nullptr : widened.data() + j * k);
      }
      for (int64_t pass = 0; pass < passes; ++pass) {
        const int64_t first = pass * rows_at_once, count = std::min(rows_at_once, m - first);
        Sums sums;
        kernels[count - 1](&rows[first * k], k, columns, sums, is_wide ? args.b.strides[2] : 0,
                           pass * columns_at_once / passes, (pass + 1) * columns_at_once / passes);
        for (int64_t j = 0, column = tile; column < n; ++j, column += tiles) {
          for (int64_t i = 0; i < count; ++i)
            out[(first + i) * n + column] = sums[i][j] + (bias != nullptr ? bias[column] : 0);
        }
      }
    }
  });
  store_line(args.out, 0, m * n, 1, out);
}

}  // namespace encore::internal::cpu_kernels
