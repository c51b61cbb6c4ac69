#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include <encore/core/dtype.h>

namespace encore::cuda_host {

/// An operand of a library's stand-in: four dimensions of floats, with any strides.
struct Elements {
  DType dtype;
  std::array<int64_t, 4> sizes, strides;

  int64_t count() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
  /// From the first element to the end of the last.
  int64_t bytes() const;
  /// Whether `data` has that alignment and that many bytes of the current device's memory.
  bool fits(const void* data, int64_t alignment) const;

  /// In row-major order. These two are for queued work, which may touch device memory.
  std::vector<float> read(const void* data) const;
  void write(void* data, const std::vector<float>& values) const;
};

}  // namespace encore::cuda_host
