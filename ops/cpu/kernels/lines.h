#pragma once

#include <cstdint>

#include <encore/ops/cpu/kernels/backend.h>

// Kernels compute on dense lines of `T`: float, double or int64_t. These functions move lines of
// any dtype and stride in and out, and copy nothing where a line is already in that form.

namespace encore::internal::cpu_kernels {

/// Null unless the view holds `T`.
template <class T>
T* data_if(const View& view, int64_t offset = 0) {
  return view && view.dtype == dtype_of<T>() ? static_cast<T*>(view.data) + offset : nullptr;
}

/// Copies `count` elements, starting `offset` elements into the view, to `values`.
template <class T>
void load_line(const View& view, int64_t offset, int64_t count, int64_t stride, T* values);

/// Does nothing if `values` is the line itself.
template <class T>
void store_line(const View& view, int64_t offset, int64_t count, int64_t stride, const T* values);

/// The line itself where it is dense `T`, and else `buffer`.
template <class T>
T* line_or(const View& view, int64_t offset, int64_t stride, T* buffer) {
  T* direct = stride == 1 ? data_if<T>(view, offset) : nullptr;
  return direct != nullptr ? direct : buffer;
}

/// The line itself, or its copy in `buffer`.
template <class T>
const T* read_line(const View& view, int64_t offset, int64_t count, int64_t stride, T* buffer) {
  T* values = line_or(view, offset, stride, buffer);
  if (values == buffer) load_line(view, offset, count, stride, buffer);
  return values;
}

/// One row at a time of a dense view whose rows have `size` elements.
template <class T>
class Rows {
 public:
  Rows(const View& view, int64_t size)
      : view_(view), size_(size), buffer_(view && view.dtype != dtype_of<T>() ? size : 0) {}

  const T* read(int64_t row) const {
    return read_line(view_, row * size_, size_, 1, buffer_.data());
  }

  /// Stores what `fill(T*)` writes.
  template <class Fill>
  void write(int64_t row, const Fill& fill) const {
    T* values = line_or(view_, row * size_, 1, buffer_.data());
    fill(values);
    store_line(view_, row * size_, size_, 1, values);
  }

  void write_zeros(int64_t row) const {
    write(row, [&](T* values) { std::fill_n(values, size_, T(0)); });
  }

 private:
  const View& view_;
  int64_t size_;
  Scratch<T> buffer_;
};

}  // namespace encore::internal::cpu_kernels
