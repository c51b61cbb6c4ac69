#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <encore/tests/cuda_stand_ins/elements.h>
#include <encore/tests/cuda_stand_ins/runtime.h>

namespace encore::cuda_host {
namespace {

/// Calls `visit` with each element, as its own type, in row-major order.
template <class Visit>
void for_each(const Elements& elements, void* data, Visit visit) {
  const auto walk = [&](auto* typed) {
    const auto& [dtype, sizes, strides] = elements;
    for (int64_t i = 0; i < sizes[0]; ++i) {
      for (int64_t j = 0; j < sizes[1]; ++j) {
        for (int64_t k = 0; k < sizes[2]; ++k) {
          auto* row = typed + i * strides[0] + j * strides[1] + k * strides[2];
          for (int64_t l = 0; l < sizes[3]; ++l) visit(row[l * strides[3]]);
        }
      }
    }
  };
  if (elements.dtype == DType::f32) return walk(static_cast<float*>(data));
  if (elements.dtype == DType::bf16) return walk(static_cast<__nv_bfloat16*>(data));
  walk(static_cast<__half*>(data));
}

}  // namespace

int64_t Elements::bytes() const {
  int64_t last = 0;
  for (size_t dim = 0; dim < sizes.size(); ++dim) last += (sizes[dim] - 1) * strides[dim];
  return (last + 1) * size_of(dtype);
}

bool Elements::fits(const void* data, int64_t alignment) const {
  return reinterpret_cast<intptr_t>(data) % alignment == 0 && is_allocated(data, bytes());
}

std::vector<float> Elements::read(const void* data) const {
  std::vector<float> values(count());
  float* next = values.data();
  for_each(*this, const_cast<void*>(data), [&](const auto& element) { *next++ = element; });
  return values;
}

void Elements::write(void* data, const std::vector<float>& values) const {
  const float* next = values.data();
  for_each(*this, data, [&](auto& element) { element = *next++; });
}

}  // namespace encore::cuda_host
