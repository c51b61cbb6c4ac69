#include <algorithm>

#include <encore/core/error.h>
#include <encore/core/internal/size_overflow.h>
#include <encore/core/shape.h>

namespace encore {
namespace {

void check_rank(int64_t rank) {
  if (rank > Shape::max_rank) fail("a tensor has at most ", Shape::max_rank, " dimensions");
}

}  // namespace

Shape::Shape(std::span<const int64_t> sizes) {
  check_rank(std::ssize(sizes));
  for (const int64_t size : sizes) sizes_[rank_++] = size;
}

int64_t Shape::numel() const {
  // Sizes of zero are left out, so that the strides of an empty tensor cannot overflow either.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : *this) {
    if (size < 0) fail("shape ", *this, " has a negative size");
    empty = empty || size == 0;
    if (size != 0 && __builtin_mul_overflow(count, size, &count)) {
      throw internal::SizeOverflow(
          message("shape ", *this, " has more elements than 64 bits can count"));
    }
  }
  return empty ? 0 : count;
}

void Shape::insert(int dim, int64_t size) {
  check_rank(rank_ + 1);
  dim = normalize_dim("Shape::insert", dim, rank_ + 1);
  for (int i = rank_++; i > dim; --i) (*this)[i] = (*this)[i - 1];
  (*this)[dim] = size;
}

void Shape::erase(int dim) {
  for (int i = normalize_dim("Shape::erase", dim, rank_); i + 1 < rank_; ++i)
    (*this)[i] = (*this)[i + 1];
  (*this)[-1] = 0;
  --rank_;
}

Shape Shape::with(int dim, int64_t size) const {
  Shape copy = *this;
  copy[normalize_dim("Shape::with", dim, rank_)] = size;
  return copy;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (int dim = 0; dim < shape.rank(); ++dim) text += message(dim > 0 ? ", " : "", shape[dim]);
  return text + "]";
}

Shape dense_strides(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (int dim = shape.rank() - 1; dim >= 0; --dim) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(shape[dim], 1);
  }
  return strides;
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  Shape result = a.rank() >= b.rank() ? a : b;
  for (int dim = -1; dim >= -std::min(a.rank(), b.rank()); --dim) {
    if (a[dim] != b[dim] && a[dim] != 1 && b[dim] != 1) {
      fail(op, ": shapes ", a, " and ", b, " do not broadcast: sizes must agree or be 1");
    }
    result[dim] = a[dim] == 1 ? b[dim] : a[dim];
  }
  return result;
}

int normalize_dim(std::string_view op, int64_t dim, int rank) {
  if (dim < -rank || dim >= rank) {
    fail(op, ": dimension ", dim, " does not exist in a tensor of ", rank, " dimensions");
  }
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

}  // namespace encore
