#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/transpose.h>

namespace encore::internal::cpu_kernels {

template <bool Adds, class T>
[[gnu::flatten]] void transpose(int64_t rows, int64_t columns, const T* from, int64_t from_stride,
                                T* to, int64_t to_stride) {
  if constexpr (std::is_same_v<T, float>) {
    constexpr int64_t width = Floats::width;
    const auto turn = [=](int64_t i, int64_t j, int64_t high, int64_t wide) {
      Square square;
#pragma GCC unroll 16
      for (int64_t r = 0; r < width; ++r)
        square.packet[r] =
            (r < high ? load(from + (i + r) * from_stride + j, 0, wide) : Floats(0)).packet;
      packets::ptranspose(square);
#pragma GCC unroll 16
      for (int64_t r = 0; r < width; ++r) {
        if (r >= wide) break;
        float* line = to + (j + r) * to_stride + i;
        store(line, Adds ? load(line, 0, high) + square.packet[r] : square.packet[r], 0, high);
      }
    };
    for (int64_t i = 0; i < rows; i += width) {
      for (int64_t j = 0; j < columns; j += width)
        i + width <= rows&& j + width <= columns ? turn(i, j, width, width)
                                                 : turn(i, j, rows - i, columns - j);
    }
  } else {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j)
        to[j * to_stride + i] = from[i * from_stride + j] + (Adds ? to[j * to_stride + i] : 0);
    }
  }
}

template void transpose<false>(int64_t, int64_t, const float*, int64_t, float*, int64_t);
template void transpose<false>(int64_t, int64_t, const double*, int64_t, double*, int64_t);
template void transpose<true>(int64_t, int64_t, const float*, int64_t, float*, int64_t);
template void transpose<true>(int64_t, int64_t, const double*, int64_t, double*, int64_t);

}  // namespace encore::internal::cpu_kernels
