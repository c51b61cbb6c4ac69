#include <encore/ops/cpu/kernels/few_rows.h>
#include <encore/ops/cpu/kernels/lines.h>
#include <encore/ops/cpu/kernels/product.h>

namespace encore::internal::cpu_kernels {

void CpuBackend::matmul(const MatmulArgs& args) {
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
