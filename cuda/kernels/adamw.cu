// AdamW, for many parameters in one launch.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/launch.cuh>

namespace encore::internal::gpu {
namespace {

constexpr int block_threads = 256;
constexpr int64_t chunk_size = 2048;

/// Travels as the kernel's argument, which may have 4 KB.
struct Step {
  struct Entry {
    Array weight, grad;
    float *mean, *square;
    int64_t size;
    /// Its chunks are numbered on from those of the entry before.
    int64_t first_chunk, end_chunk;
    float decay, step_size, root_square_correction;
  };
  static constexpr size_t capacity = 44;

  Entry entries[capacity];
  int64_t chunks;
  float mean_rate, beta2, square_rate, epsilon;
};
static_assert(sizeof(Step) <= 4096);

__global__ void adamw_kernel(const __grid_constant__ Step step) {
  int current = 0;
  for (int64_t chunk = blockIdx.x; chunk < step.chunks; chunk += gridDim.x) {
    while (chunk >= step.entries[current].end_chunk) ++current;
    const Step::Entry& entry = step.entries[current];
    const int64_t begin = (chunk - entry.first_chunk) * chunk_size;
    const int64_t end = smaller(begin + chunk_size, entry.size);
    for (int64_t i = begin + threadIdx.x; i < end; i += blockDim.x) {
      const float grad = entry.grad[i], weight = entry.weight[i];
      float mean = global(entry.mean + i), square = global(entry.square + i);
      mean += step.mean_rate * (grad - mean);
      square = step.beta2 * square + step.square_rate * grad * grad;
      const float denominator = sqrtf(square) / entry.root_square_correction + step.epsilon;
      global(entry.mean + i) = mean;
      global(entry.square + i) = square;
      entry.weight.set(i, weight * entry.decay - entry.step_size * (mean / denominator));
    }
  }
}

}  // namespace

void adamw(Context& context, const AdamWArgs& args) {
  for (size_t first = 0; first < args.entries.size(); first += Step::capacity) {
    Step step{{},
              0,
              static_cast<float>(1 - args.beta1),
              static_cast<float>(args.beta2),
              static_cast<float>(1 - args.beta2),
              static_cast<float>(args.epsilon)};
    for (size_t i = 0; i < Step::capacity && first + i < args.entries.size(); ++i) {
      const AdamWArgs::Entry& entry = args.entries[first + i];
      const int64_t size = entry.weight.shape[0];
      step.entries[i] = {entry.weight,
                         entry.grad,
                         static_cast<float*>(entry.mean.data),
                         static_cast<float*>(entry.square.data),
                         size,
                         step.chunks,
                         step.chunks + ceil_div(size, chunk_size),
                         static_cast<float>(1 - entry.learning_rate * entry.weight_decay),
                         static_cast<float>(entry.learning_rate / entry.mean_correction),
                         static_cast<float>(std::sqrt(entry.square_correction))};
      step.chunks = step.entries[i].end_chunk;
    }
    launch(context, "adamw", adamw_kernel, {step.chunks, block_threads}, step);
  }
}

}  // namespace encore::internal::gpu
