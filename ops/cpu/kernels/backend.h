#pragma once

#include <algorithm>
#include <cstdint>

#include <encore/core/parallel.h>
#include <encore/ops/cpu/host_backend.h>
#include <encore/ops/cpu/scratch.h>

// The build renames this namespace for each instruction set.
namespace encore::internal::cpu_kernels {

class CpuBackend final : public HostBackend {
 public:
  using HostBackend::HostBackend;

#define ENCORE_KERNEL(name, Args) void name(const Args& args) override;
  ENCORE_KERNELS(ENCORE_KERNEL)
#undef ENCORE_KERNEL
};

/// Calls `body(T{})` with the type in which floats stored as `dtype` are computed.
template <class Body>
void with_float_type(DType dtype, const Body& body) {
  dtype == DType::f64 ? body(double{}) : body(float{});
}

/// The same for any dtype.
template <class Body>
void with_compute_type(DType dtype, const Body& body) {
  is_floating(dtype) ? with_float_type(dtype, body) : body(int64_t{});
}

/// Calls `body(begin, end)` on pieces of `[0, count)`, in parallel if there is enough to do.
/// `cost` is the elements that one item touches.
template <class Body>
void for_ranges(int64_t count, int64_t cost, const Body& body) {
  constexpr int64_t least_work = 1 << 14;
  constexpr int64_t pieces_per_thread = 4;
  const int64_t least_items = ceil_div(least_work, std::max<int64_t>(cost, 1));
  const int64_t pieces = std::min(count / least_items, pieces_per_thread * thread_count());
  if (pieces <= 1) return body(int64_t{0}, count);
  parallel_for(pieces, [&](int64_t i) { body(count * i / pieces, count * (i + 1) / pieces); });
}

}  // namespace encore::internal::cpu_kernels
