#include <Eigen/Core>
#include <encore/ops/cpu/kernels/lines.h>
#include <encore/ops/cpu/kernels/product.h>

namespace encore::internal::cpu_kernels {
namespace {

using Eigen::ColMajor;
using Eigen::Index;
using Eigen::RowMajor;

// Eigen holds a few packed columns of `b` in the first-level cache while the packed rows of `a`
// pass through from the second.
constexpr int64_t depth_block = 256;
constexpr int64_t row_block = 256;
constexpr int64_t column_block = 1536;
/// Whole register tiles for every instruction set.
constexpr int64_t column_unit = 48, row_unit = 4;

/// The size of equal blocks of at most `most`.
int64_t even_block(int64_t size, int64_t most, int64_t unit) {
  return std::min(size, round_up(ceil_div(size, ceil_div(size, most)), unit));
}

/// Gives Eigen packing space that outlives the call; its own would be allocated each time.
template <class T>
class Blocking : public Eigen::internal::level3_blocking<T, T> {
 public:
  Blocking(int64_t rows, int64_t columns, int64_t depth) : b_(columns * depth), a_(rows * depth) {
    this->m_mc = columns;
    this->m_nc = rows;
    this->m_kc = depth;
    this->m_blockA = b_.data();
    this->m_blockB = a_.data();
  }

 private:
  Scratch<T> b_, a_;
};

// Eigen's kernel is column-major, so it computes cᵀ = bᵀ · aᵀ.
template <class T, int AOrder, int BOrder>
void eigen_product(T* c, int64_t c_stride, int64_t m, int64_t n, int64_t k, const Matrix& a,
                   const Matrix& b, T alpha) {
  Blocking<T> blocking(even_block(m, row_block, row_unit), even_block(n, column_block, column_unit),
                       even_block(k, depth_block, 8));
  Eigen::internal::
      general_matrix_matrix_product<Index, T, BOrder, false, T, AOrder, false, ColMajor, 1>::run(
          n, m, k, static_cast<const T*>(b.data),
          BOrder == ColMajor ? b.row_stride : b.column_stride, static_cast<const T*>(a.data),
          AOrder == ColMajor ? a.row_stride : a.column_stride, c, 1, c_stride, alpha, blocking);
}

template <class T>
void product(T* c, int64_t c_stride, int64_t m, int64_t n, int64_t k, const Matrix& a,
             const Matrix& b, T alpha) {
  if constexpr (std::is_same_v<T, double>) {
    // f64 is the reference for the other types, so it stays plain.
    const auto at = [](const Matrix& x, int64_t row, int64_t column) {
      return static_cast<const T*>(x.data)[row * x.row_stride + column * x.column_stride];
    };
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t p = 0; p < k; ++p) {
        for (int64_t j = 0; j < n; ++j) c[i * c_stride + j] += alpha * at(a, i, p) * at(b, p, j);
      }
    }
  } else if (a.column_stride == 1) {
    (b.column_stride == 1
         ? eigen_product<T, ColMajor, ColMajor>
         : eigen_product<T, ColMajor, RowMajor>)(c, c_stride, m, n, k, a, b, alpha);
  } else {
    (b.column_stride == 1
         ? eigen_product<T, RowMajor, ColMajor>
         : eigen_product<T, RowMajor, RowMajor>)(c, c_stride, m, n, k, a, b, alpha);
  }
}

/// `x` itself if it holds `T`, or else its first rows and columns copied to `buffer`.
template <class T>
Matrix widened(const Matrix& x, int64_t rows, int64_t columns, T* buffer) {
  if (x.dtype == dtype_of<T>()) return x;
  if (x.column_stride != 1) return widened(x.transposed(), columns, rows, buffer).transposed();
  const View view{const_cast<void*>(x.data), x.dtype};
  for (int64_t row = 0; row < rows; ++row) {
    load_line(view, row * x.row_stride, columns, 1, buffer + row * columns);
  }
  return {buffer, columns};
}

}  // namespace

template <class T>
void multiply_add(T* c, int64_t c_stride, int64_t m, int64_t n, int64_t k, const Matrix& a,
                  const Matrix& b, T alpha) {
  if (m == 0 || n == 0 || k == 0) return;
  if (!is_half(a.dtype) && !is_half(b.dtype)) return product(c, c_stride, m, n, k, a, b, alpha);
  const int64_t panel = even_block(k, depth_block, 8);
  const Scratch<T> a_panel(m * panel);
  const Scratch<T> b_panel(n * panel);
  for (int64_t p = 0; p < k; p += panel) {
    const int64_t depth = std::min(panel, k - p);
    product(c, c_stride, m, n, depth, widened(a.from(0, p), m, depth, a_panel.data()),
            widened(b.from(p, 0), depth, n, b_panel.data()), alpha);
  }
}

template <class T>
Accumulator<T>::Accumulator(const View& view, int64_t offset, int64_t rows, int64_t columns,
                            int64_t rows_apart, const T* first_row)
    : view_(view),
      offset_(offset),
      rows_(rows),
      columns_(columns),
      rows_apart_(rows_apart),
      copy_(data_if<T>(view) != nullptr ? 0 : rows * columns),
      data_(line_or(view, offset, 1, copy_.data())),
      stride_(data_if<T>(view) != nullptr ? rows_apart : columns) {
  for (int64_t row = 0; row < rows; ++row) {
    if (first_row != nullptr) {
      std::copy_n(first_row, columns, data_ + row * stride_);
    } else {
      std::fill_n(data_ + row * stride_, columns, T(0));
    }
  }
}

template <class T>
void Accumulator<T>::store() const {
  for (int64_t row = 0; row < rows_; ++row) {
    store_line(view_, offset_ + row * rows_apart_, columns_, 1, data_ + row * stride_);
  }
}

Tiling::Tiling(int64_t count, int64_t m, int64_t n, int64_t k, int64_t most_rows)
    : count_(count), m_(m), n_(n), k_(k) {
  constexpr double least_work = 1 << 19;  // multiply-adds worth another thread
  constexpr int64_t tiles_that_even_out = 8;
  const int64_t threads = thread_count();
  int64_t down = ceil_div(m, most_rows);
  int64_t across = ceil_div(n, 2 * column_block);
  for (;; ++(m * across > n * down ? down : across)) {
    const int64_t tiles = count * down * across;
    const double work =
        static_cast<double>(m * n) * static_cast<double>(k) / static_cast<double>(down * across);
    if (tiles % threads == 0 || tiles >= tiles_that_even_out * threads || work < 2 * least_work)
      break;
  }
  rows_ = std::min(round_up(ceil_div(m, down), row_unit), most_rows);
  columns_ = round_up(ceil_div(n, across), column_unit / 3);
}

void Tiling::run(const std::function<void(const Tile&)>& body) const {
  const int64_t down = ceil_div(m_, rows_);
  const int64_t across = ceil_div(n_, columns_);
  constexpr int64_t multiply_adds_per_element = 16;  // against the cost of touching one
  const int64_t cost =
      std::min(m_, rows_) * std::min(n_, columns_) * ceil_div(k_, multiply_adds_per_element);
  for_ranges(count_ * down * across, cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = i / across % down * rows_;
      const int64_t column = i % across * columns_;
      body({i / (down * across), row, std::min(rows_, m_ - row), column,
            std::min(columns_, n_ - column)});
    }
  });
}

template class Accumulator<float>;
template class Accumulator<double>;
template void multiply_add(float*, int64_t, int64_t, int64_t, int64_t, const Matrix&, const Matrix&,
                           float);
template void multiply_add(double*, int64_t, int64_t, int64_t, int64_t, const Matrix&,
                           const Matrix&, double);

}  // namespace encore::internal::cpu_kernels
