#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include <encore/core/device.h>
#include <encore/core/dtype.h>
#include <encore/core/error.h>
#include <encore/core/shape.h>

namespace encore {

namespace internal {
struct TensorData;
}

/// A cheap handle to a strided array on one device. Copies of a handle are the same tensor; views
/// are other tensors over the same storage. Only `from_blob` makes one over outside memory.
class Tensor {
 public:
  /// No tensor: an absent bias or gradient. Anything but `defined` and `is` is an error on it.
  Tensor() = default;

  bool defined() const { return data_ != nullptr; }
  /// Whether both handles are the same tensor. `==` compares elements.
  bool is(const Tensor& other) const { return data_ == other.data_; }

  const Shape& shape() const;
  /// In elements.
  const Shape& strides() const;
  int rank() const { return shape().rank(); }
  /// A negative `dim` counts from the end.
  int64_t size(int dim) const { return shape()[normalize_dim("size", dim, rank())]; }
  int64_t numel() const { return shape().product(0, rank()); }
  int64_t bytes() const { return numel() * size_of(dtype()); }
  DType dtype() const;
  Device device() const;
  bool is_contiguous() const;

  /// Differentiable. The tensor itself where nothing changes.
  Tensor to(Device device) const;
  Tensor to(DType dtype) const;

  /// Copies the elements out in row-major order, converted to `T`.
  template <Element T>
  void copy_to(std::span<T> out) const {
    read(out.data(), dtype_of<T>(), std::ssize(out));
  }
  template <Element T = float>
  std::vector<T> to_vector() const {
    if constexpr (std::same_as<T, bool>) {
      const std::vector<uint8_t> flags = to(DType::boolean).to_vector<uint8_t>();
      return {flags.begin(), flags.end()};
    } else {
      std::vector<T> values(static_cast<size_t>(numel()));
      copy_to(std::span(values));
      return values;
    }
  }
  /// The value of a tensor that has one element.
  template <Element T = float>
  T item() const {
    T value{};
    copy_to(std::span(&value, 1));
    return value;
  }

  /// Writes in place, broadcasting and converting `source`, which may be on another device. Only
  /// for constants, and for leaves with grad mode off. A backward pass that needs the old values
  /// then fails.
  void copy_from(const Tensor& source) const;
  template <Element T>
  void copy_from(std::span<const T> values) const;
  void fill(double value) const;

  bool requires_grad() const;
  /// For leaves: tensors that no recorded op made.
  Tensor set_requires_grad(bool required = true) const;
  /// What `backward` has added up for this leaf; undefined before that.
  Tensor grad() const;
  /// An undefined tensor clears the gradient.
  void set_grad(const Tensor& grad) const;
  /// The same storage, outside the tape.
  Tensor detach() const;

 private:
  friend struct internal::TensorData;
  explicit Tensor(std::shared_ptr<internal::TensorData>&& data) : data_(std::move(data)) {}

  void read(void* out, DType dtype, int64_t count) const;

  std::shared_ptr<internal::TensorData> data_;
};

using Tensors = std::vector<Tensor>;

/// An uninitialised tensor.
Tensor empty(const Shape& shape, DType dtype = DType::f32, Device device = default_device());
inline Tensor empty_like(const Tensor& x) { return empty(x.shape(), x.dtype(), x.device()); }

/// A tensor with a copy of row-major elements of any dtype, in the machine's byte order.
Tensor from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype,
                  Device device = default_device());
std::vector<std::byte> to_bytes(const Tensor& x);

/// A tensor with a copy of a span, vector or array: one-dimensional unless `shape` is given.
template <std::ranges::contiguous_range Values>
requires Element<std::ranges::range_value_t<Values>> Tensor
tensor(const Values& values, const Shape& shape, Device device = default_device()) {
  return from_bytes(std::as_bytes(std::span(values)), shape,
                    dtype_of<std::ranges::range_value_t<Values>>(), device);
}
template <std::ranges::contiguous_range Values>
Tensor tensor(const Values& values, Device device = default_device()) {
  return tensor(values, Shape{std::ssize(values)}, device);
}
/// `tensor({1, 2.5}, {1, 2})` is f32; `tensor<int64_t>({1, 2})` names another type.
template <Element T = float>
Tensor tensor(std::initializer_list<std::type_identity_t<T>> values, const Shape& shape,
              Device device = default_device()) {
  return tensor(std::span(values.begin(), values.size()), shape, device);
}
template <Element T = float>
Tensor tensor(std::initializer_list<std::type_identity_t<T>> values,
              Device device = default_device()) {
  return tensor(std::span(values.begin(), values.size()), device);
}

template <Element T>
void Tensor::copy_from(std::span<const T> values) const {
  copy_from(tensor(values, shape(), cpu()));
}

/// The values, with the middle of long dimensions left out, then dtype, shape and device.
std::string to_string(const Tensor& x);
std::ostream& operator<<(std::ostream& stream, const Tensor& x);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);
std::ostream& operator<<(std::ostream& stream, DType dtype);
std::ostream& operator<<(std::ostream& stream, Device device);

}  // namespace encore
