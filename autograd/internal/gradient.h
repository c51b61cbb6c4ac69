#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <encore/core/tensor.h>

namespace encore::internal {

/// A sum of gradients, which puts off what nobody has asked for. That of an embedding holds only
/// the rows that were used. Under offloading, a factor waits until the values are in anyway.
/// Either way the bits are those of the plain tensor.
struct Gradient {
  bool defined() const { return values.defined(); }

  /// Makes `values` the plain tensor. Undefined stays undefined.
  Tensor& dense(const Shape& shape) {
    if (rows || factor) make_plain(shape);
    return values;
  }
  void apply_factor();

  void add(const Shape& shape, Gradient part);
  /// Whether it could take that many more rows, and still be worth holding by rows.
  bool has_room_for_rows(const Shape& shape, int64_t count) const;
  /// Adds each row of `parts` to the one that its id names, if that is not negative.
  void add_rows(std::vector<int64_t> ids, const Tensor& parts);

  /// With `rows`, it has one row for each id that was added, so that a dry run knows its size, and
  /// one more. Those beyond `rows` are zeros.
  Tensor values{};
  /// In rising order: which rows of the table the first rows of `values` are.
  std::unique_ptr<const std::vector<int64_t>> rows{};
  std::optional<double> factor{};

 private:
  void make_plain(const Shape& shape);
};

/// Whether a gradient of that shape may be held by rows. Its norm is then always summed by rows.
inline bool is_tall(const Shape& shape) {
  constexpr int64_t least_width = 16;
  return shape.rank() == 2 && shape[1] >= least_width && shape[0] > 4 * shape[1];
}

/// Of a tensor that has `AutogradData`.
Gradient& gradient_of(const Tensor& leaf);
bool has_gradient(const Tensor& leaf);
/// Guards a leaf's gradient, since threads may train on shared weights.
std::mutex& mutex_of(const Tensor& leaf);

}  // namespace encore::internal
