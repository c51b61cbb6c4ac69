#include <utility>

#include <encore/core/borrow.h>
#include <encore/core/internal/tensor_data.h>

namespace encore {

using namespace internal;

// `detail::lend` involves the tape, so it is in autograd/leaf.cpp.

void detail::check_host_span(const Tensor& x) {
  if (x.device() != cpu())
    fail("Borrowed: the tensor is on ", x.device(), ", so only a kernel can use its data()");
  if (!x.is_contiguous())
    fail("Borrowed: a tensor with strides ", x.strides(),
         " is not one span: call contiguous() first");
}

Tensor detail::wrap(const void* data, bool writable, const Shape& shape, DType dtype, Device device,
                    const std::optional<Shape>& strides, std::shared_ptr<const void> owner) {
  const bool is_empty = byte_count(shape, dtype) == 0;
  const Shape apart = strides.value_or(dense_strides(shape));
  if (apart.rank() != shape.rank()) fail("from_blob: strides ", apart, " do not fit shape ", shape);
  int64_t elements = is_empty ? 0 : 1;
  for (int dim = 0; dim < shape.rank() && !is_empty; ++dim) {
    if (apart[dim] < 0) fail("from_blob: strides cannot be negative, got ", apart);
    if (__builtin_add_overflow(elements, Shape{shape[dim] - 1, apart[dim]}.numel(), &elements))
      fail("from_blob: strides ", apart, " reach further than 64 bits can count");
  }
  if (device == meta()) fail("from_blob: meta holds no memory: use empty() for a dry run");
  if (dtype == DType::f64 && device != cpu()) fail("from_blob: f64 tensors are for the CPU only");
  if (!is_empty && (data == nullptr || reinterpret_cast<uintptr_t>(data) % size_of(dtype) != 0))
    fail("from_blob: the pointer is null, or not aligned for ", dtype);
  Storage::Foreign memory{const_cast<void*>(data), writable, std::move(owner)};
  return make_tensor(
      std::make_shared<Storage>(device, byte_count({elements}, dtype), std::move(memory)),
      {shape, apart, 0, dtype});
}

}  // namespace encore
