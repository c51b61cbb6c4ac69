#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace encore {

/// Up to `max_rank` integers, held by value: sizes, strides or a list of dimensions.
class Shape {
 public:
  static constexpr int max_rank = 8;

  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) : Shape(std::span(sizes.begin(), sizes.size())) {}
  explicit Shape(std::span<const int64_t> sizes);

  int rank() const { return rank_; }
  /// Unchecked. A negative `dim` counts from the end.
  int64_t operator[](int dim) const { return begin()[dim < 0 ? dim + rank_ : dim]; }
  int64_t& operator[](int dim) { return sizes_.data()[dim < 0 ? dim + rank_ : dim]; }
  const int64_t* begin() const { return sizes_.data(); }
  const int64_t* end() const { return sizes_.data() + rank_; }

  /// The product of the sizes. A negative size or an overflow is an error.
  int64_t numel() const;
  /// The product of the sizes in `[first, last)`.
  int64_t product(int first, int last) const {
    int64_t count = 1;
    for (int dim = first; dim < last; ++dim) count *= (*this)[dim];
    return count;
  }

  void push_back(int64_t size) {
    rank_ < max_rank ? void(sizes_.data()[rank_++] = size) : insert(rank_, size);
  }
  void insert(int dim, int64_t size);
  void erase(int dim);
  /// A copy with one size replaced.
  Shape with(int dim, int64_t size) const;

  bool operator==(const Shape& other) const {
    bool same = rank_ == other.rank_;
    for (int dim = 0; same && dim < rank_; ++dim) same = (*this)[dim] == other[dim];
    return same;
  }

 private:
  std::array<int64_t, max_rank> sizes_{};  // zero beyond the rank
  int rank_ = 0;
};

/// How many leading positions of each row of a batch are signal. Empty means all of them.
using Lengths = std::vector<int64_t>;

std::string to_string(const Shape& shape);

/// Row-major strides, in elements.
Shape dense_strides(const Shape& shape);

/// The shape to which `a` and `b` broadcast, by NumPy's rule. Errors start with `op`.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

/// `dim` as an index in `[0, rank)`, where a negative one counts from the end.
int normalize_dim(std::string_view op, int64_t dim, int rank);

}  // namespace encore
