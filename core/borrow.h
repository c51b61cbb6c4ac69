#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>

#include <encore/core/tensor.h>

namespace encore {

// Memory that is shared between tensors and your own code, without a copy. See docs/own-kernels.md.

namespace detail {

struct Loan {
  void* data;
  std::shared_ptr<const void> keeper;
};
/// `dtype` is null if any will do.
Loan lend(const Tensor& x, const DType* dtype, bool writes);
void check_host_span(const Tensor& x);
Tensor wrap(const void* data, bool writable, const Shape& shape, DType dtype, Device device,
            const std::optional<Shape>& strides, std::shared_ptr<const void> owner);

}  // namespace detail

/// Access to a tensor's memory, on its device. While this lives, the memory stays where it is.
///
/// `T` is the element type, or `void` for any, as the half types need. Unless it is const, the
/// rules of `Tensor::copy_from` hold, and a backward pass that needs the old values fails.
template <class T>
class Borrowed {
 public:
  explicit Borrowed(const Tensor& x) : tensor_(x.detach()), loan_(lend(x)) {}

  /// The first element. The others lie by the tensor's strides, so it may not be dense.
  T* data() const { return static_cast<T*>(loan_.data); }
  /// All the elements. It is an error unless they are dense, and on the CPU.
  auto span() const& {
    detail::check_host_span(tensor_);
    return std::span<T>(data(), static_cast<size_t>(tensor_.numel()));
  }
  /// The span would outlive the loan.
  void span() const&& = delete;

 private:
  static detail::Loan lend(const Tensor& x) {
    if constexpr (std::is_void_v<T>) {
      return detail::lend(x, nullptr, !std::is_const_v<T>);
    } else {
      constexpr DType dtype = dtype_of<std::remove_const_t<T>>();
      return detail::lend(x, &dtype, !std::is_const_v<T>);
    }
  }

  Tensor tensor_;
  detail::Loan loan_;
};

struct BlobOptions {
  /// In elements, and not negative. By default the tensor is dense.
  std::optional<Shape> strides{};
  /// Where the memory is.
  Device device = cpu();
  /// Let go when the last tensor or saved value over the memory has gone. Without one, you must
  /// keep the memory alive until then.
  std::shared_ptr<const void> owner{};
};

/// A tensor over your own memory. That is outside the ledger: limits and budgets do not count it,
/// and it is never offloaded. If it is const, writing to the tensor is an error.
///
/// The tape sees only writes that go through the tensor, as `copy_from` and `Borrowed` do. After
/// any other between forward and backward, gradients are silently made from the new values.
template <class T>
requires Element<std::remove_const_t<T>> Tensor from_blob(T* data, const Shape& shape,
                                                          const BlobOptions& options = {}) {
  return detail::wrap(data, !std::is_const_v<T>, shape, dtype_of<std::remove_const_t<T>>(),
                      options.device, options.strides, options.owner);
}
/// The same for any dtype.
template <class T>
Tensor from_blob(T* data, const Shape& shape, DType dtype, const BlobOptions& options = {}) {
  return detail::wrap(data, !std::is_const_v<T>, shape, dtype, options.device, options.strides,
                      options.owner);
}

}  // namespace encore
