#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include <encore/core/borrow.h>

namespace encore {

// Between tensors and DLPack's, without a copy. Include <dlpack/dlpack.h> yourself to use these.
// `Managed` is its `DLManagedTensor`, or its `DLManagedTensorVersioned`.

namespace detail {

/// DLPack's own numbers for a dtype and a device.
struct DLPackCodes {
  int type, bits, device, index;
};
DLPackCodes dlpack_codes(const Tensor& x);
DType dlpack_dtype(int type, int bits, int lanes);
Device dlpack_device(int device, int index);
bool is_read_only(const Tensor& x);

}  // namespace detail

/// `from_blob` for a DLPack tensor, whose deleter is called when the memory is no longer needed, or
/// if this fails. On a GPU, its producer's work must be done, or ordered before `Device::stream`.
template <class Managed>
Tensor from_dlpack(Managed* managed) {
  if (managed == nullptr) fail("from_dlpack: the tensor is null");
  const std::shared_ptr<Managed> owner(managed, [](Managed* done) {
    if (done->deleter != nullptr) done->deleter(done);
  });
  bool writable = true;
  if constexpr (requires { managed->version; }) {
    if (managed->version.major != 1)
      fail("from_dlpack: cannot read version ", managed->version.major, ", only 1");
    writable = (managed->flags & 1U) == 0;
  }
  const auto& from = managed->dl_tensor;
  const auto list = [&](const int64_t* values) {
    return Shape(std::span(values, static_cast<size_t>(from.ndim)));
  };
  return detail::wrap(
      static_cast<const char*>(from.data) + from.byte_offset, writable, list(from.shape),
      detail::dlpack_dtype(from.dtype.code, from.dtype.bits, from.dtype.lanes),
      detail::dlpack_device(from.device.device_type, from.device.device_id),
      from.strides != nullptr ? std::optional(list(from.strides)) : std::nullopt, owner);
}

/// A DLPack tensor over the memory of `x`, which stays alive and in place until you call its
/// deleter. The tape does not see writes through it. On a GPU, order your work after
/// `Device::stream`.
template <class Managed>
Managed* to_dlpack(const Tensor& x) {
  struct Export {
    Borrowed<const void> loan;
    Shape shape, strides;
    Managed managed{};
  };
  const detail::DLPackCodes codes = detail::dlpack_codes(x);
  auto* made = new Export{Borrowed<const void>(x), x.shape(), x.strides()};
  auto& to = made->managed.dl_tensor;
  to.data = const_cast<void*>(made->loan.data());
  to.device = {static_cast<decltype(to.device.device_type)>(codes.device), codes.index};
  to.ndim = x.rank();
  to.dtype = {static_cast<uint8_t>(codes.type), static_cast<uint8_t>(codes.bits), 1};
  to.shape = &made->shape[0];
  to.strides = &made->strides[0];
  if constexpr (requires { made->managed.version; }) {
    made->managed.version = {1, 0};
    made->managed.flags = detail::is_read_only(x) ? 1 : 0;
  }
  made->managed.manager_ctx = made;
  made->managed.deleter = [](Managed* done) { delete static_cast<Export*>(done->manager_ctx); };
  return &made->managed;
}

}  // namespace encore
