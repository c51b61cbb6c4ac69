#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <encore/core/internal/backend.h>
#include <encore/core/tensor.h>

namespace encore::internal {

struct Residence;

/// What the holder of a view may do to its storage. Offloading writes out only what may have
/// changed.
enum class Access {
  read,
  write,
  spend,  // it may be changed, and nothing will read it afterwards
};

/// One allocation. It knows nothing of the tape, so ownership has no cycles.
class Storage {
 public:
  /// Below this, offloading never moves a storage.
  static constexpr int64_t least_movable = 256;
  /// For a storage that begins in an offloader's store.
  struct Out {};
  /// A user's memory. It is outside the ledger, and never moves.
  struct Foreign {
    void* data;
    bool is_writable;
    std::shared_ptr<const void> owner;
  };

  Storage(Device device, int64_t bytes);
  Storage(Device device, int64_t bytes, Out) : device_(device), bytes_(bytes), data_(nullptr) {}
  Storage(Device device, int64_t bytes, Foreign memory)
      : device_(device),
        bytes_(bytes),
        data_(memory.data),
        foreign_(std::make_unique<Foreign>(std::move(memory))) {}
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  Device device() const { return device_; }
  int64_t bytes() const { return bytes_; }
  bool is_foreign() const { return foreign_ != nullptr; }
  bool is_read_only() const { return foreign_ && !foreign_->is_writable; }
  /// Valid while the lease lives. That is null for a storage that cannot move.
  void* lend(Access access, std::shared_ptr<const void>& lease) {
    if (may_move()) lease = take_lease(access);
    return data_;
  }
  /// From wherever the bytes are.
  void download(int64_t first, void* host, int64_t bytes);
  /// Whether offloading has it, so that it is not in the ledger.
  bool is_out() const;
  /// Counts writes in place, so that the tape can tell a value has changed.
  uint64_t version() const { return version_; }
  void mark_written() {
    if (is_read_only()) fail("cannot write to a tensor over const memory: clone() it");
    ++version_;
    host_copy_.clear();
    if (is_source_) forget_derived();
  }
  /// For `derived.h`, which must hear when it is written or freed.
  void mark_source() { is_source_ = true; }
  /// Empty unless `host_copy.h` keeps the values on the host too.
  std::vector<std::byte>& host_copy() { return host_copy_; }
  void mark_weight_cast() {
    is_weight_cast_ = true;
    backend_of(device_).allocator().add_weight_cast_bytes(bytes_);
  }

 private:
  friend class Offloader;
  bool may_move() const {
    return is_enrolled_ || (bytes_ >= least_movable && !foreign_ &&
                            backend_of(device_).allocator().offloader != nullptr);
  }
  std::shared_ptr<const void> take_lease(Access access);
  void forget_derived();

  Device device_;
  int64_t bytes_;
  void* data_;
  std::unique_ptr<const Foreign> foreign_;
  uint64_t version_ = 0;
  bool is_weight_cast_ = false;
  std::atomic<bool> is_source_ = false;
  /// Whether there is a residence, which only an `OffloadLock` allows a look at.
  std::atomic<bool> is_enrolled_ = false;
  std::shared_ptr<Residence> residence_;
  std::vector<std::byte> host_copy_;
};

/// How a tensor reads its storage. Strides and offset are in elements.
struct Layout {
  Shape shape, strides;
  int64_t offset = 0;
  DType dtype = DType::f32;
};

struct AutogradData;

struct TensorData {
  TensorData(std::shared_ptr<Storage>&& memory, const Layout& how)
      : storage(std::move(memory)), layout(how) {}

  // The two ways through `Tensor`'s private side.
  static const std::shared_ptr<TensorData>& behind(const Tensor& x) { return x.data_; }
  static Tensor handle(std::shared_ptr<TensorData>&& data) { return Tensor(std::move(data)); }

  std::shared_ptr<Storage> storage;
  Layout layout;
  /// Null for a constant.
  std::shared_ptr<AutogradData> autograd;
};

[[noreturn]] void fail_undefined();

inline TensorData& data_of(const Tensor& x) {
  if (!x.defined()) fail_undefined();
  return *TensorData::behind(x);
}
inline bool is_only_handle(const Tensor& x) { return TensorData::behind(x).use_count() == 1; }
inline Backend& backend_of(const Tensor& x) { return backend_of(data_of(x).storage->device()); }

/// Makes `view` show `x`. Its data is null for a storage that has none.
inline void point_at(View& view, const Tensor& x, Access access) {
  const TensorData& data = data_of(x);
  const Layout& layout = data.layout;
  auto* base = static_cast<char*>(data.storage->lend(access, view.lease));
  view.data = base == nullptr ? nullptr : base + layout.offset * size_of(layout.dtype);
  view.dtype = layout.dtype;
  view.shape = layout.shape;
  view.strides = layout.strides;
}

/// Copies the bytes of a dense `x` to the host.
void download(const Tensor& x, void* host);

/// Throws if they are more than 64 bits can count.
int64_t byte_count(const Shape& shape, DType dtype);

// None of these records on the tape.

Tensor make_tensor(std::shared_ptr<Storage> storage, const Layout& layout);
/// Another view of `x`'s storage, starting `skip` elements after `x` does.
Tensor strided(const Tensor& x, const Shape& shape, const Shape& strides, int64_t skip = 0);
/// `x` seen as `shape`, with stride zero where it is repeated.
Tensor broadcast_view(const Tensor& x, const Shape& shape);
/// Whether `x` is dense, fills its storage and is the only way to reach it.
bool is_sole_owner(const Tensor& x);

/// Absent if `x` is undefined. It may be written to, unless the running op was given its storage.
View view_of(const Tensor& x);
/// A dense `x` under another shape.
View view_of(const Tensor& x, const Shape& shape);
/// A dense `x` as [its elements].
View flat_view(const Tensor& x, Access access);
/// A dense `x` with elements as [rows, the last size].
View rows_of(const Tensor& x);

}  // namespace encore::internal
