#include <algorithm>

#include <encore/core/internal/host_copy.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/offload/offloader.h>
#include <encore/core/internal/offload/pieces.h>

namespace encore::internal {

Tensor idle_zeros(const Shape& shape, DType dtype, Device device) {
  const int64_t bytes = byte_count(shape, dtype);
  if (const OffloadLock lock; Offloader* offloader = Offloader::of(device)) {
    if (!offloader->is_small(bytes)) {
      return make_tensor(offloader->make_out(bytes, offloader->store().reserve_zeros(bytes), {}),
                         {shape, dense_strides(shape), 0, dtype});
    }
  }
  return filled(shape, 0, dtype, device);
}

bool is_too_large(Device device, int64_t bytes) {
  const OffloadLock lock;
  const Offloader* offloader = Offloader::of(device);
  return offloader != nullptr && offloader->is_large(bytes);
}

int64_t piece_size(const Tensor& x, int64_t unit) {
  constexpr int64_t share = 32, whole_blocks = 2048;
  const int64_t element = size_of(compute_type(x.dtype()));
  const OffloadLock lock;
  if (!is_too_large(x.device(), x.numel() * element)) return std::max<int64_t>(x.numel(), 1);
  const int64_t size = Offloader::of(x.device())->ceiling() / share / element;
  if (unit == whole_vectors && size > whole_blocks) unit = whole_blocks;
  return std::max<int64_t>(size / unit, 1) * unit;
}

Tensors pieces_of(const Tensor& x, int64_t size) {
  const TensorData& data = data_of(x);
  const int64_t element = size_of(x.dtype());
  const OffloadLock lock;
  Offloader* offloader = Offloader::of(x.device());
  const Residence* out = offloader != nullptr && offloader->is_large(data.storage->bytes())
                             ? offloader->send_out(*data.storage)
                             : nullptr;
  Tensors pieces;
  for (int64_t first = 0; first < x.numel(); first += size) {
    const int64_t count = std::min(size, x.numel() - first);
    if (out == nullptr) {
      pieces.push_back(strided(x, {count}, {1}, first));
      continue;
    }
    const int64_t offset = out->offset.value() + (data.layout.offset + first) * element;
    pieces.push_back(make_tensor(offloader->make_out(count * element, offset, data.storage),
                                 {{count}, {1}, 0, x.dtype()}));
  }
  return pieces;
}

void for_host_parts(const Tensor& x, const std::function<void(std::span<std::byte>)>& body) {
  const Tensor source = dense(x);
  const int64_t size = host_part_bytes / size_of(x.dtype());
  std::vector<std::byte> host;
  for (int64_t first = 0; first < x.numel(); first += size) {
    const Tensor part = strided(source, {std::min(size, x.numel() - first)}, {1}, first);
    host.resize(part.bytes());
    download(part, host.data());
    body(host);
  }
}

PieceWriter::PieceWriter(const Tensor& x) : pieces_(pieces_of(x, piece_size(x))) {
  data_of(x).storage->mark_written();
}

void PieceWriter::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const Tensor& piece = pieces_.at(piece_);
    const int64_t count = std::min(std::ssize(bytes), piece.bytes() - written_);
    const View to = flat_view(piece, Access::write);
    backend_of(piece).upload(static_cast<char*>(to.data) + written_, bytes.data(), count);
    bytes = bytes.subspan(count);
    written_ = (written_ + count) % piece.bytes();
    piece_ += written_ == 0 ? 1 : 0;
  }
}

bool gather_from_store(const Tensor& table, const Tensor& ids, const Tensor& out) {
  if (Offloader::of(table.device()) == nullptr) return false;
  const Storage& storage = *data_of(table).storage;
  const auto residence_if_out = [&]() -> const Residence* {
    const Offloader* offloader = Offloader::of(table.device());
    const Residence* residence = offloader != nullptr ? offloader->find(storage) : nullptr;
    return residence && residence->is_out && offloader->is_large(storage.bytes()) ? residence
                                                                                  : nullptr;
  };
  if (const OffloadLock lock; residence_if_out() == nullptr) return false;

  const bool has_data = table.device() != meta();
  const std::vector<int64_t> rows = has_data ? indices_of(ids) : std::vector<int64_t>(ids.numel());
  const View to = view_of(out);
  const OffloadLock lock;
  const Residence* residence = residence_if_out();
  if (residence == nullptr) return false;  // another thread has brought it in
  Store& store = residence->offloader->store();
  const int64_t first =
      residence->offset.value() + data_of(table).layout.offset * size_of(table.dtype());
  const int64_t bytes = table.bytes() / table.size(0);
  Store::Transfer last;
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    last = store.read(first + rows[i] * bytes,
                      has_data ? static_cast<char*>(to.data) + i * bytes : nullptr, bytes);
  }
  store.wait(last);
  store.check();
  return true;
}

void spoil_offloaded(Device device, const std::string& cause) {
  const OffloadLock lock;
  if (Offloader* offloader = Offloader::of(device)) offloader->store().spoil(cause);
}

}  // namespace encore::internal
