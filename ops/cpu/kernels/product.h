#pragma once

#include <cstdint>

#include <encore/ops/cpu/kernels/backend.h>

namespace encore::internal::cpu_kernels {

/// A factor of a product, of any float dtype. One of its strides is 1. Its rows may overlap, which
/// is how a convolution reads its input without unfolding it.
struct Matrix {
  template <class T>
  Matrix(const T* values, int64_t stride)
      : data(values), dtype(dtype_of<T>()), row_stride(stride) {}
  Matrix(const View& view, int64_t offset, int64_t rows_apart, int64_t columns_apart = 1)
      : data(static_cast<const char*>(view.data) + offset * size_of(view.dtype)),
        dtype(view.dtype),
        row_stride(rows_apart),
        column_stride(columns_apart) {}

  Matrix transposed() const {
    Matrix other = *this;
    std::swap(other.row_stride, other.column_stride);
    return other;
  }
  /// The part that starts at this row and column.
  Matrix from(int64_t row, int64_t column) const {
    Matrix other = *this;
    other.data = static_cast<const char*>(data) +
                 (row * row_stride + column * column_stride) * size_of(dtype);
    return other;
  }

  const void* data;
  DType dtype;
  int64_t row_stride, column_stride = 1;
};

/// A block of a view's rows, for products to add to: the rows themselves if they hold `T`, or else
/// a copy that `store` rounds once.
template <class T>
class Accumulator {
 public:
  /// Without `zeros`, the rows start as they are, or if they are a copy uninitialised.
  Accumulator(const View& view, int64_t offset, int64_t rows, int64_t columns, int64_t rows_apart,
              bool zeros = true);

  T* data() const { return data_; }
  int64_t stride() const { return stride_; }
  void store() const;

 private:
  const View& view_;
  int64_t offset_, rows_, columns_, rows_apart_;
  Scratch<T> copy_;
  T* data_;
  int64_t stride_;
};

/// `c[m, n] = alpha * a[m, k] · b[k, n] + bias[n]`, or with `adds`, `+=` and no bias. Half factors
/// are widened a block at a time.
template <class T>
struct Product {
  T* c;
  int64_t c_stride, m, n, k;
  Matrix a, b;
  T alpha = 1;
  bool adds = false;
  const T* bias = nullptr;
};

/// On this thread.
template <class T>
void multiply(const Product<T>& product);

template <class T>
void multiply_add(T* c, int64_t c_stride, int64_t m, int64_t n, int64_t k, const Matrix& a,
                  const Matrix& b, T alpha = 1) {
  multiply<T>({c, c_stride, m, n, k, a, b, alpha, true});
}

/// How to cut `count` results of `[m, n]` into tiles that keep the threads busy. Every tile packs
/// its own part of the second factor, so they are as few as they can be.
struct Tiling {
  Tiling(int64_t count, int64_t m, int64_t n, int64_t k, int64_t most_rows = 2048);

  struct Tile {
    int64_t index, row, rows, column, columns;
  };
  /// Calls `body(tile)` for each tile.
  void run(const std::function<void(const Tile&)>& body) const;

 private:
  int64_t count_, m_, n_, k_;
  int64_t rows_, columns_;
};

}  // namespace encore::internal::cpu_kernels
