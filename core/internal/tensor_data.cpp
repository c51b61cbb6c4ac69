#include <encore/core/internal/memory_hooks.h>
#include <encore/core/internal/small_blocks.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/core/internal/thread_state.h>

namespace encore::internal {

Storage::Storage(Device device, int64_t bytes)
    : device_(device), bytes_(bytes), data_(backend_of(device).allocator().allocate(bytes)) {
  if (StorageWatcher* watcher = thread_state().watcher) watcher->on_storage(*this, bytes_);
}

Storage::~Storage() {
  if (is_weight_cast_) backend_of(device_).allocator().add_weight_cast_bytes(-bytes_);
  backend_of(device_).allocator().release(data_, bytes_);
  if (StorageWatcher* watcher = thread_state().watcher) watcher->on_storage(*this, -bytes_);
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
         x.bytes() == storage->bytes();
}

View view_of(const Tensor& x) {
  if (!x.defined()) return {};
  const Layout& layout = data_of(x).layout;
  return {first_element(x), layout.dtype, layout.shape, layout.strides};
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
