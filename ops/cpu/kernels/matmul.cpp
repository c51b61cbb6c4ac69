#include <encore/ops/cpu/kernels/few_rows.h>
#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>
#include <encore/ops/cpu/kernels/product.h>
#include <encore/ops/cpu/kernels/transpose.h>

namespace encore::internal::cpu_kernels {
namespace {

/// Whether a weight meets too many rows for `multiply_few_rows`, but too few to pay for packing it.
bool is_better_transposed(const MatmulArgs& args) {
  constexpr int64_t most_rows = 64;
  const int64_t m = args.out.shape[1];
  return args.a.dtype == DType::f32 && args.out.dtype == DType::f32 && args.out.shape[0] == 1 &&
         args.b.strides[1] == 1 && !args.accumulate && 2 * m > 3 * Floats::width &&
         m <= most_rows && 4 * m <= std::min(args.out.shape[2], args.a.shape[2]);
}

/// Finds the transpose of the result, so that it is the weight that is read in place.
void multiply_transposed(const MatmulArgs& args) {
  const int64_t m = args.out.shape[1], n = args.out.shape[2], k = args.a.shape[2];
  const Matrix rows(args.a, 0, args.a.strides[1], args.a.strides[2]);
  const Matrix weight(args.b, 0, args.b.strides[2]);
  Tiling(1, n, 1, m * k, 1536).run([&](const Tiling::Tile& tile) {
    const Scratch<float> turned(tile.rows * m);
    multiply<float>(
        {turned.data(), m, tile.rows, m, k, weight.from(tile.row, 0), rows.transposed()});
    auto* const out = data_if<float>(args.out, tile.row);
    transpose(tile.rows, m, turned.data(), m, out, n);
    for (int64_t i = 0; args.bias && i < m; ++i)
      add_to(tile.rows, out + i * n, data_if<float>(args.bias, tile.row));
  });
}

}  // namespace

void CpuBackend::matmul(const MatmulArgs& args) {
  if (is_better_transposed(args)) return multiply_transposed(args);
  if (has_few_rows(args)) return multiply_few_rows(args);
  const int64_t m = args.out.shape[1];
  const int64_t n = args.out.shape[2];
  const int64_t k = args.a.shape[2];
  with_float_type(args.out.dtype, [&]<class T>(T) {
    Tiling(args.out.shape[0], m, n, k).run([&](const Tiling::Tile& tile) {
      const auto factor = [&](const View& x) {
        return Matrix(x, tile.index * x.strides[0], x.strides[1], x.strides[2]);
      };
      const Scratch<T> buffer(tile.columns);
      const T* bias =
          args.bias ? read_line(args.bias, tile.column, tile.columns, 1, buffer.data()) : nullptr;
      const int64_t corner = (tile.index * m + tile.row) * n + tile.column;
      const Accumulator<T> out(args.out, corner, tile.rows, tile.columns, n, false);
      for (int64_t i = 0; args.accumulate && is_half(args.out.dtype) && i < tile.rows; ++i)
        load_line(args.out, corner + i * n, tile.columns, 1, out.data() + i * out.stride());
      multiply<T>({out.data(), out.stride(), tile.rows, tile.columns, k,
                   factor(args.a).from(tile.row, 0), factor(args.b).from(0, tile.column), 1,
                   args.accumulate, bias});
      out.store();
    });
  });
}

}  // namespace encore::internal::cpu_kernels
