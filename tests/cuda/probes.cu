#include <cstring>

#include <encore/core/internal/tensor_data.h>
#include <encore/cuda/kernels/collective.cuh>
#include <encore/tests/cuda/probes.h>

namespace encore::test {
namespace {

using namespace internal::gpu;

template <DType Half>
ENCORE_INLINE uint4 multiplied(uint4* own) {
  uint4 words[2] = {global(own), global(own + 1)};
  float c[8];
  memcpy(c, words, sizeof c);
  multiply_add<Half>(c, {global(own + 2)}, {global(own + 3)});
  memcpy(words, c, sizeof c);
  global(own + 1) = words[1];
  return words[0];
}

Context& probes_context() {
  static auto* const context = new Context(0, internal::backend_of(cuda()).allocator());
  return *context;
}

}  // namespace

// A name in an unnamed namespace would differ between compilations, and `planted_faults.py` puts
// another compilation of this kernel in its place.
__global__ void probe_kernel(const Probe probe, uint4* const registers) {
  uint4* const own = registers + int64_t{4} * lane_index();
  auto* const rows = reinterpret_cast<uint4*>(dynamic_shared());
  uint4* const place = rows + lane_index();
  uint4 result = global(own);
  shared(place) = probe <= Probe::copy_16 ? uint4{7, 7, 7, 7} : result;
  __syncthreads();
  if constexpr (targets_tensor_cores) {
    const bool exists = lane_index() % 2 == 0;
    if (probe == Probe::copy_4) start_copy<4>(place, own, exists);
    if (probe == Probe::copy_8) start_copy<8>(place, own, exists);
    if (probe == Probe::copy_16) start_copy<16>(place, own, exists);
    finish_copies();
    if (probe <= Probe::copy_16) result = shared(place);
    if (probe == Probe::multiply_bf16) result = multiplied<DType::bf16>(own);
    if (probe == Probe::multiply_f16) result = multiplied<DType::f16>(own);
  }
  const auto* row = reinterpret_cast<const uint16_t*>(rows + (warp_size - 1 - lane_index()));
  if (probe == Probe::load_matrices) result = words_of(load_matrices<false>(row));
  if (probe == Probe::load_matrices_transposed) result = words_of(load_matrices<true>(row));
  if (probe == Probe::words) {
    const uint2 product = words_of(wide_product(result.x, result.y));
    result = {product.x, product.y,
              bitwise<(bits_a & ~bits_b) | bits_c>(result.x, result.y, result.z),
              spread_tops(result.w)};
  }
  if (probe == Probe::quick_exp) {
    float value = 0;
    memcpy(&value, &result.x, sizeof value);
    value = quick_exp(value);
    memcpy(&result.x, &value, sizeof value);
  }
  if (probe == Probe::shuffles) {
    const auto value = static_cast<float>(result.x);
    result.x = static_cast<uint32_t>(across_lanes(value, Sum{}));
    result.y = static_cast<uint32_t>(across_lanes<4>(value, Max{}));
  }
  global(own) = result;
}

bool has_tensor_cores() { return probes_context().has_tensor_cores(); }

Registers run_probe(Probe probe, const Registers& given) {
  const Tensor x = from_bytes(std::as_bytes(std::span(given)), {sizeof given}, DType::u8, cuda());
  cuda().synchronize();
  const CurrentDevice current(0);
  launch(probes_context(), "probe", probe_kernel, {1, warp_size, warp_size * sizeof(uint4)}, probe,
         static_cast<uint4*>(internal::view_of(x).data));
  check(cudaStreamSynchronize(probes_context().stream()), "probe");
  Registers result{};
  std::memcpy(&result, to_bytes(x).data(), sizeof result);
  return result;
}

}  // namespace encore::test
