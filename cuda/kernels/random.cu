// Values made from an element's index: ramps and random numbers.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/launch.cuh>

namespace encore::internal::gpu {
namespace {

__global__ void generate_kernel(GenerateArgs::Kind kind, double a, double b, RandomKey key,
                                Array out, int64_t count) {
  using Kind = GenerateArgs::Kind;
  for (int64_t i = first_item(); i < count; i += item_step()) {
    if (kind == Kind::ramp) {
      out.store(i, a + b * static_cast<double>(i));
    } else if (kind == Kind::integer) {
      out.store(i, truncate(a) + integer_value(philox(key, i), static_cast<uint64_t>(b)));
    } else {
      const RandomBits bits = philox(key, i / 4);
      const auto lane = static_cast<int>(i % 4);
      const float unit =
          kind == Kind::normal ? normal_value(bits, lane) : uniform_value(bits, lane);
      out.store(i, static_cast<float>(a) + static_cast<float>(b) * unit);
    }
  }
}

}  // namespace

void generate(Context& context, const GenerateArgs& args) {
  const int64_t count = args.out.shape[0];
  launch(context, "generate", generate_kernel, thread_per_item(count), args.kind, args.a, args.b,
         args.key, args.out, count);
}

cudaError_t find_kernel_architecture(int& architecture) {
  cudaFuncAttributes attributes{};
  const cudaError_t status =
      cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(generate_kernel));
  architecture = attributes.ptxVersion;
  return status;
}

}  // namespace encore::internal::gpu
