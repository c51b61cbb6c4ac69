#include <algorithm>

#include <encore/core/internal/host_copy.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/small_blocks.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/core/tensor.h>

// `Tensor`'s members that involve the tape are in autograd/leaf.cpp and ops/convert.cpp.

namespace encore {

using internal::byte_count;

const Shape& Tensor::shape() const { return internal::data_of(*this).layout.shape; }
const Shape& Tensor::strides() const { return internal::data_of(*this).layout.strides; }
DType Tensor::dtype() const { return internal::data_of(*this).layout.dtype; }
Device Tensor::device() const { return internal::data_of(*this).storage->device(); }

bool Tensor::is_contiguous() const {
  const internal::Layout& layout = internal::data_of(*this).layout;
  int64_t expected = 1;
  for (int dim = layout.shape.rank() - 1; dim >= 0; --dim) {
    if (layout.shape[dim] != 1 && layout.strides[dim] != expected) return numel() == 0;
    expected *= layout.shape[dim];
  }
  return true;
}

Tensor Tensor::detach() const {
  return internal::make_tensor(internal::data_of(*this).storage, internal::data_of(*this).layout);
}

void Tensor::read(void* out, DType dtype, int64_t count) const {
  if (count != numel()) {
    fail("cannot copy a tensor of shape ", shape(), " into ", count,
         count == 1 ? " value" : " values");
  }
  if (count == 0) return;
  if (dtype == this->dtype() && is_contiguous()) {
    internal::download(*this, out);
    return;
  }
  const Tensor host = device() == cpu() ? *this : internal::transfer(*this, cpu());
  internal::dense(host, dtype).read(out, dtype, count);
}

Tensor empty(const Shape& shape, DType dtype, Device device) {
  if (dtype == DType::f64 && device.kind() == Device::Kind::cuda) {
    fail("f64 tensors are for gradient checks on the CPU: use f32 on ", device);
  }
  auto storage = internal::make_small<internal::Storage>(device, byte_count(shape, dtype));
  return internal::make_tensor(std::move(storage), {shape, dense_strides(shape), 0, dtype});
}

Tensor from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype,
                  Device device) {
  if (std::ssize(bytes) != byte_count(shape, dtype)) {
    fail("shape ", shape, " takes ", shape.numel(), " values of ", dtype, ", but got ",
         static_cast<double>(bytes.size()) / static_cast<double>(size_of(dtype)));
  }
  if (dtype == DType::boolean &&
      std::ranges::any_of(bytes, [](std::byte flag) { return flag > std::byte{1}; })) {
    fail("the bytes of a bool tensor must be 0 or 1");
  }
  Tensor out = empty(shape, dtype, device);
  if (!bytes.empty()) internal::upload_into(out, bytes.data());
  return out;
}

std::vector<std::byte> to_bytes(const Tensor& x) {
  const Tensor source = internal::dense(x);
  std::vector<std::byte> bytes(static_cast<size_t>(x.bytes()));
  internal::download(source, bytes.data());
  return bytes;
}

}  // namespace encore
