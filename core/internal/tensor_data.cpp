#include <algorithm>

#include <encore/core/internal/derived.h>
#include <encore/core/internal/memory_hooks.h>
#include <encore/core/internal/offload/offloader.h>
#include <encore/core/internal/size_overflow.h>
#include <encore/core/internal/small_blocks.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/core/internal/thread_state.h>

namespace encore::internal {

Storage::Storage(Device device, int64_t bytes)
    : device_(device), bytes_(bytes), data_(backend_of(device).allocator().allocate(bytes)) {
  if (StorageWatcher* watcher = thread_state().watcher) watcher->on_storage(*this, bytes_);
}

Storage::~Storage() {
  if (is_source_) forget_derived();
  if (foreign_) {
    // Queued kernels may still use the memory, which its owner is free to reuse from here on.
    try {
      backend_of(device_).synchronize();
    } catch (const Error&) {  // a failed kernel stays failed, so the next call reports it
    }
    return;
  }
  if (is_weight_cast_) backend_of(device_).allocator().add_weight_cast_bytes(-bytes_);
  if (is_enrolled_ && !Offloader::forget(*this)) return;
  backend_of(device_).allocator().release(data_, bytes_);
  if (StorageWatcher* watcher = thread_state().watcher) watcher->on_storage(*this, -bytes_);
}

void Storage::forget_derived() {
  is_source_ = false;
  forget_derived_from(*this);
}

std::shared_ptr<const void> Storage::take_lease(Access access) {
  return Offloader::lease(*this, access);
}

void Storage::download(int64_t first, void* host, int64_t bytes) {
  if (may_move()) return Offloader::download(*this, first, host, bytes);
  backend_of(device_).download(host, data_ ? static_cast<char*>(data_) + first : nullptr, bytes);
}

bool Storage::is_out() const {
  if (!is_enrolled_) return false;
  const OffloadLock lock;
  return residence_ && residence_->is_out;
}

void download(const Tensor& x, void* host) {
  const TensorData& data = data_of(x);
  if (x.numel() > 0)
    data.storage->download(data.layout.offset * size_of(x.dtype()), host, x.bytes());
}

int64_t byte_count(const Shape& shape, DType dtype) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(shape.numel(), size_of(dtype), &bytes)) {
    throw SizeOverflow(
        message("shape ", shape, " of ", dtype, " has more bytes than 64 bits can count"));
  }
  return bytes;
}

void fail_undefined() {
  fail("the tensor is undefined: it was never assigned, or is an absent gradient");
}

Tensor make_tensor(std::shared_ptr<Storage> storage, const Layout& layout) {
  return TensorData::handle(make_small<TensorData>(std::move(storage), layout));
}

Tensor strided(const Tensor& x, const Shape& shape, const Shape& strides, int64_t skip) {
  const TensorData& data = data_of(x);
  const int64_t offset = shape.numel() == 0 ? 0 : data.layout.offset + skip;
  return make_tensor(data.storage, {shape, strides, offset, data.layout.dtype});
}

Tensor broadcast_view(const Tensor& x, const Shape& shape) {
  Shape strides = shape;
  for (int dim = -1; dim >= -shape.rank(); --dim) {
    strides[dim] = dim >= -x.rank() && x.shape()[dim] == shape[dim] ? x.strides()[dim] : 0;
  }
  return strided(x, shape, strides);
}

bool is_sole_owner(const Tensor& x) {
  const std::shared_ptr<Storage>& storage = data_of(x).storage;
  return is_only_handle(x) && storage.use_count() == 1 && x.is_contiguous() &&
         x.bytes() == storage->bytes() && !storage->is_foreign();
}

View view_of(const Tensor& x) {
  View view;
  if (!x.defined()) return view;
  const auto is_same = [&](const Tensor& given) {
    return given.defined() && data_of(given).storage == data_of(x).storage;
  };
  const Tensors* given = thread_state().op_inputs;
  const bool is_given = given != nullptr && std::ranges::any_of(*given, is_same);
  point_at(view, x, is_given ? Access::read : Access::write);
  return view;
}

View flat_view(const Tensor& x, Access access) {
  View view;
  point_at(view, x, access);
  view.shape = {x.numel()};
  view.strides = {1};
  return view;
}

View view_of(const Tensor& x, const Shape& shape) {
  View view = view_of(x);
  view.shape = shape;
  view.strides = dense_strides(shape);
  return view;
}

View rows_of(const Tensor& x) {
  if (!x.defined()) return {};
  const int64_t size = x.rank() > 0 ? x.shape()[-1] : 1;
  return view_of(x, {x.numel() / size, size});
}

}  // namespace encore::internal
