#pragma once

#include <type_traits>
#include <utility>

#include <encore/core/borrow.h>

namespace encore {

// Between tensors and Eigen's matrices, without a copy. Include Eigen yourself to use these.

namespace detail {
/// The rows and columns of `x` as such a matrix, whose own are negative unless they are fixed.
Shape eigen_size(const Tensor& x, int rows, int columns, bool row_major);
}  // namespace detail

/// `from_blob` for a matrix, an array, a map or a block, in either storage order. What is a vector
/// at compile time gives one dimension. The matrix must outlive the tensor, and keep its size.
template <class Matrix>
Tensor from_eigen(Matrix&& matrix) {
  using Plain = std::remove_cvref_t<Matrix>;
  static_assert(std::is_reference_v<Matrix> || !std::is_same_v<Plain, typename Plain::PlainObject>,
                "a temporary matrix would not outlive the tensor");
  if constexpr (Plain::IsVectorAtCompileTime) {
    return from_blob(matrix.data(), {matrix.size()}, {.strides = Shape{matrix.innerStride()}});
  } else {
    return from_blob(matrix.data(), {matrix.rows(), matrix.cols()},
                     {.strides = Shape{matrix.rowStride(), matrix.colStride()}});
  }
}

/// An `Eigen::Map` that keeps its tensor's memory alive and in place.
template <class Map, class Scalar>
class EigenView : public Map {
 public:
  EigenView(Borrowed<Scalar> loan, int64_t rows, int64_t columns)
      : Map(loan.data(), rows, columns), loan_(std::move(loan)) {}
  EigenView(const EigenView&) = default;
  ~EigenView() = default;
  // As for a map, assignment writes the elements.
  using Map::operator=;
  EigenView& operator=(const EigenView& other) {
    if (this != &other) Map::operator=(other);
    return *this;
  }

 private:
  Borrowed<Scalar> loan_;
};

/// A tensor on the CPU as an Eigen type, such as `const Eigen::ArrayXf`: read-only if that is
/// const. A vector type sees all the elements of a dense tensor. A row-major matrix sees a dense
/// tensor as [everything else, its last size], and a column-major one needs the transpose of a
/// dense matrix.
template <class Matrix>
auto as_eigen(const Tensor& x) {
  constexpr bool reads = std::is_const_v<Matrix>;
  using Scalar = std::conditional_t<reads, const typename Matrix::Scalar, typename Matrix::Scalar>;
  using Map = std::conditional_t<reads, typename Matrix::ConstMapType, typename Matrix::MapType>;
  Borrowed<Scalar> loan(x);
  const Shape size = detail::eigen_size(x, Matrix::RowsAtCompileTime, Matrix::ColsAtCompileTime,
                                        Matrix::IsRowMajor);
  return EigenView<Map, Scalar>(std::move(loan), size[0], size[1]);
}

}  // namespace encore
