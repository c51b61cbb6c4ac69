// Running sums and products. A long column is cut into parts, a thread each, which first find their
// own totals and then start from the total of the parts before.

#include <bit>

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/launch.cuh>

namespace encore::internal::gpu {
namespace {

constexpr int scan_threads = 256;

struct Scan {
  Array x, out;
  int64_t columns, n, inner;
  /// A power of two, up to `scan_threads`.
  int parts;
  bool multiplies, backwards;

  ENCORE_PORTABLE int columns_per_block() const { return scan_threads / parts; }
  ENCORE_PORTABLE int64_t blocks() const { return ceil_div(columns, columns_per_block()); }
  template <class T>
  __device__ T combined(T a, T b) const {
    return multiplies ? formulas::times(a, b) : formulas::plus(a, b);
  }
};

template <class T>
__global__ void scan_kernel(const Scan p) {
  ENCORE_SHARED(T[scan_threads], totals);
  const int width = p.columns_per_block(), part = thread_index() / width;
  const int64_t length = ceil_div(p.n, p.parts), begin = part * length;
  const T identity = p.multiplies ? 1 : 0;
  for (int64_t block = blockIdx.x; block < p.blocks(); block += gridDim.x) {
    const int64_t column = block * width + thread_index() % width;
    const int64_t end = column < p.columns ? smaller(begin + length, p.n) : 0;
    const int64_t start = column / p.inner * p.n * p.inner + column % p.inner;
    const auto place = [&](int64_t j) { return start + (p.backwards ? p.n - 1 - j : j) * p.inner; };
    T own = identity, before = identity;
    for (int64_t j = begin; j < end && part + 1 < p.parts; ++j)
      own = p.combined(own, p.x.load<T>(place(j)));
    shared(&totals[thread_index()]) = own;
    __syncthreads();
    for (int i = thread_index() % width; i < thread_index(); i += width)
      before = p.combined<T>(before, shared(&totals[i]));
    // A part's last result is then exactly the next one's `before`, so a zero changes nothing.
    own = identity;
    for (int64_t j = begin; j < end; ++j) {
      own = p.combined(own, p.x.load<T>(place(j)));
      p.out.store(place(j), p.combined(before, own));
    }
    __syncthreads();
  }
}

}  // namespace

void scan(Context& context, const ScanArgs& args) {
  constexpr int64_t least_length = 16;
  const Shape& shape = args.x.shape;
  const auto parts =
      static_cast<unsigned>(std::clamp<int64_t>(shape[1] / least_length, 1, scan_threads));
  const Scan p{args.x,          args.out,      shape[0] * shape[2],
               shape[1],        shape[2],      static_cast<int>(std::bit_floor(parts)),
               args.multiplies, args.backwards};
  launch(context, "scan", is_floating(args.x.dtype) ? scan_kernel<float> : scan_kernel<int64_t>,
         {p.blocks(), scan_threads}, p);
}

}  // namespace encore::internal::gpu
