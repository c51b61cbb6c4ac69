#include <encore/ops/cpu/kernels/few_rows.h>
#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

using Packet = Floats::Packet;

/// Up to here rows are multiplied as they lie. More are packed side by side, a group at a time.
constexpr int64_t most_plain_rows = 8;
constexpr int64_t most_rows = 64;
constexpr int64_t group_vectors = Floats::width < 16 ? 2 : 1;
constexpr int64_t group_rows = group_vectors * Floats::width;

/// A few columns of `b`, whose sums with a few rows fill the registers.
template <size_t Count>
using Columns = std::array<const float*, Count>;

/// Calls `store(row, column, sum)` for `Rows` rows of `a` [rows, k], from row `first`.
template <size_t Rows, class Store>
[[gnu::flatten]] void plain_tile(const float* a, int64_t first, int64_t k, const Columns<3>& b,
                                 const Store& store) {
  std::array<std::array<Packet, 3>, Rows> sums{};
  a += first * k;
  int64_t p = 0;
  for (; p + Floats::width <= k; p += Floats::width) {
    const std::array<Floats, 3> columns{load(b[0] + p), load(b[1] + p), load(b[2] + p)};
    for (size_t i = 0; i < Rows; ++i) {
      const Packet row = load(a + i * k + p).packet;
      for (size_t j = 0; j < 3; ++j)
        sums[i][j] = packets::pmadd(row, columns[j].packet, sums[i][j]);
    }
  }
  for (size_t i = 0; i < Rows; ++i) {
    for (size_t j = 0; j < 3; ++j) {
      float sum = packets::predux(sums[i][j]);
      for (int64_t rest = p; rest < k; ++rest) sum += a[i * k + rest] * b[j][rest];
      store(first + i, j, sum);
    }
  }
}

/// The same for a packed group, [k, group_rows], of which `rows` are real.
template <class Store>
[[gnu::flatten]] void packed_tile(const float* a, int64_t first, int64_t rows, int64_t k,
                                  const Columns<6>& b, const Store& store) {
  std::array<std::array<Packet, group_vectors>, 6> sums{};
  a += first * k;
  for (int64_t p = 0; p < k; ++p) {
    std::array<Packet, group_vectors> group{};
    for (int64_t i = 0; i < group_vectors; ++i)
      group[i] = load(a + p * group_rows + i * Floats::width).packet;
    for (size_t j = 0; j < 6; ++j) {
      const Packet value = packets::pset1<Packet>(b[j][p]);
      for (int64_t i = 0; i < group_vectors; ++i)
        sums[j][i] = packets::pmadd(value, group[i], sums[j][i]);
    }
  }
  std::array<std::array<float, group_rows>, 6> lanes;
  for (size_t j = 0; j < 6; ++j) {
    for (int64_t i = 0; i < group_vectors; ++i)
      packets::pstoreu(lanes[j].data() + i * Floats::width, sums[j][i]);
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (size_t j = 0; j < 6; ++j) store(first + i, j, lanes[j][i]);
  }
}

/// Calls `body(columns, store)` for each tile of `Count` columns. They are taken from far apart, so
/// that from tile to tile each runs on through memory, which the processor's prefetcher can follow.
template <size_t Count, class Body>
void for_tiles(const MatmulArgs& args, const Body& body) {
  const int64_t m = args.out.shape[1];
  const int64_t n = args.out.shape[2];
  const int64_t k = args.a.shape[2];
  const bool is_wide = args.out.dtype == DType::f32;
  const Scratch<float> wide(is_wide ? 0 : (m + 1) * n);
  float* const out = line_or(args.out, 0, 1, wide.data());
  const float* const bias =
      args.bias ? read_line(args.bias, 0, n, 1, is_wide ? nullptr : out + m * n) : nullptr;
  const int64_t tiles = ceil_div(n, Count);
  for_ranges(tiles, k * int64_t{Count} / 2, [&](int64_t begin, int64_t end) {
    const Scratch<float> widened(is_wide ? 0 : k * Count);
    for (int64_t tile = begin; tile < end; ++tile) {
      Columns<Count> columns{};
      for (size_t j = 0; j < Count; ++j) {
        const int64_t column = std::min<int64_t>(tile + j * tiles, n - 1);
        columns[j] = read_line(args.b, column * args.b.strides[2], k, 1,
                               is_wide ? nullptr : widened.data() + j * k);
      }
      body(columns, [=](int64_t row, int64_t j, float sum) {
        const int64_t column = tile + j * tiles;
        if (column < n) out[row * n + column] = bias != nullptr ? sum + bias[column] : sum;
      });
    }
  });
  store_line(args.out, 0, m * n, 1, out);
}

}  // namespace

bool has_few_rows(const MatmulArgs& args) {
  return args.out.dtype != DType::f64 && args.out.shape[0] == 1 && args.out.shape[1] <= most_rows &&
         args.b.strides[1] == 1 && !args.accumulate;
}

void multiply_few_rows(const MatmulArgs& args) {
  const int64_t m = args.out.shape[1];
  const int64_t k = args.a.shape[2];
  const Scratch<float> rows(m * k);
  for (int64_t i = 0; i < m; ++i)
    load_line(args.a, i * args.a.strides[1], k, args.a.strides[2], &rows[i * k]);

  if (m <= most_plain_rows) {
    return for_tiles<3>(args, [&](const Columns<3>& b, const auto& store) {
      int64_t i = 0;
      for (; i + 4 <= m; i += 4) plain_tile<4>(rows.data(), i, k, b, store);
      if (m - i == 3) plain_tile<3>(rows.data(), i, k, b, store);
      if (m - i == 2) plain_tile<2>(rows.data(), i, k, b, store);
      if (m - i == 1) plain_tile<1>(rows.data(), i, k, b, store);
    });
  }
  const Scratch<float> packed(round_up(m, group_rows) * k);
  for (int64_t first = 0; first < m; first += group_rows) {
    for (int64_t p = 0; p < k; ++p) {
      for (int64_t i = 0; i < group_rows; ++i)
        packed[first * k + p * group_rows + i] = first + i < m ? rows[(first + i) * k + p] : 0;
    }
  }
  for_tiles<6>(args, [&](const Columns<6>& b, const auto& store) {
    for (int64_t first = 0; first < m; first += group_rows)
      packed_tile(packed.data(), first, std::min(group_rows, m - first), k, b, store);
  });
}

}  // namespace encore::internal::cpu_kernels
