#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include <encore/core/tensor.h>

// Work on a tensor that may be larger than the memory that is allowed. Each function also serves a
// device that is not offloading.

namespace encore::internal {

/// Zeros that are not needed yet. Under offloading they begin out, and are never written there.
Tensor idle_zeros(const Shape& shape, DType dtype, Device device);

/// Whether offloading would not bring in that many bytes at once if it could help it.
bool is_too_large(Device device, int64_t bytes);

/// `map` may round differently in a last, partial vector. Cutting at a multiple of this adds none.
constexpr int64_t whole_vectors = 16;

/// How many elements of `x` to work on at once: all, or a multiple of `unit`.
int64_t piece_size(const Tensor& x, int64_t unit = whole_vectors);

/// A dense `x` as flat tensors of `size` elements, and what is left. Those of a large storage come
/// and go by themselves, and their writes reach it when they are destroyed. Until then nothing may
/// use that storage but through pieces.
Tensors pieces_of(const Tensor& x, int64_t size);

/// The most bytes of a tensor that loading, saving and replicas have on the host at once.
constexpr int64_t host_part_bytes = 4 << 20;

/// Shows a tensor's bytes in row-major order, a part at a time.
void for_host_parts(const Tensor& x, const std::function<void(std::span<std::byte>)>& body);

/// Overwrites a dense tensor from its start, a part at a time. It is whole when this is destroyed.
class PieceWriter {
 public:
  explicit PieceWriter(const Tensor& x);
  void append(std::span<const std::byte> bytes);

 private:
  Tensors pieces_;
  size_t piece_ = 0;
  int64_t written_ = 0;
};

/// If a dense `table` is large and out, reads just the rows that `ids` name, and returns true.
bool gather_from_store(const Tensor& table, const Tensor& ids, const Tensor& out);

/// Makes every later use of the device's movable tensors an error with this cause.
void spoil_offloaded(Device device, const std::string& cause);

}  // namespace encore::internal
