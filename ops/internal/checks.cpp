#include <encore/core/internal/host_copy.h>
#include <encore/core/internal/map.h>
#include <encore/ops/internal/checks.h>

namespace encore::internal {

void check_floating(std::string_view op, const Tensor& x) {
  if (!is_floating(x.dtype())) {
    fail(op, ": needs a float tensor, got ", x.dtype(), ": convert it with to(DType::f32)");
  }
}

void check_same_floats(std::string_view op, const Tensor& x, std::initializer_list<Tensor> others) {
  check_floating(op, x);
  for (const Tensor& other : others) {
    if (other.defined() && other.dtype() != x.dtype()) {
      fail(op, ": the inputs are ", x.dtype(), " and ", other.dtype(),
           ": convert one with to(dtype)");
    }
  }
}

void check_rank(std::string_view op, const Tensor& x, int rank, std::string_view layout) {
  if (x.rank() != rank) fail(op, ": expected ", layout, ", got shape ", x.shape());
}

Lengths checked_lengths(std::string_view op, const Lengths& lengths, int64_t batch, int64_t time) {
  if (lengths.empty()) return Lengths(batch, time);
  if (std::ssize(lengths) != batch) {
    fail(op, ": got ", lengths.size(), " lengths for a batch of ", batch, " rows");
  }
  for (size_t row = 0; row < lengths.size(); ++row) {
    if (lengths[row] < 0 || lengths[row] > time) {
      fail(op, ": row ", row, " has length ", lengths[row], ", outside 0 to ", time);
    }
  }
  return lengths;
}

Tensor checked_indices(std::string_view op, const Tensor& indices, int64_t count, Device device,
                       int64_t exempt) {
  if (is_floating(indices.dtype()) || indices.dtype() == DType::boolean) {
    fail(op, ": indices must be integers, got ", indices.dtype());
  }
  const Tensor wide = dense(indices, DType::i64);
  if (wide.device() != meta()) {
    for (const int64_t index : indices_of(wide)) {
      if ((index >= 0 && index < count) || (index < 0 && index == exempt)) continue;
      fail(op, ": index ", index, " is out of range: it must be from 0 to ", count - 1);
    }
  }
  return wide.device() == device ? wide : transfer(wide, device);
}

}  // namespace encore::internal
