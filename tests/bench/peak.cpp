// encore-peak THREADS: prints the FLOP/s of a loop of nothing but f32 multiply-adds, at the vector
// width that the CPU back end uses. No product can be faster.

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>

#include <encore/core/device.h>
#include <encore/core/parallel.h>

namespace {

/// Enough independent sums to hide the latency of two multiply-add units.
constexpr int chains = 12;
constexpr int64_t turns = 10'000'000;

using Floats4 [[gnu::vector_size(16)]] = float;
using Floats8 [[gnu::vector_size(32)]] = float;
using Floats16 [[gnu::vector_size(64)]] = float;

/// Returns the FLOPs that it did.
template <class Vector>
[[gnu::always_inline]] inline double spin() {
  constexpr int lanes = sizeof(Vector) / sizeof(float);
  volatile float unknown = 0.5F;
  const Vector half = Vector{} + unknown;
  Vector sums[chains];
  for (Vector& sum : sums) sum = Vector{} + unknown;
  for (int64_t turn = 0; turn < turns; ++turn) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * half + half;
  }
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < lanes; ++lane) unknown = sum[lane];
  }
  return 2.0 * lanes * chains * turns;
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] double spin_avx512() { return spin<Floats16>(); }
[[gnu::target("avx2,fma")]] double spin_avx2() { return spin<Floats8>(); }
#endif

double spin_as_the_kernels_do() {
#ifdef __x86_64__
  const std::string kernels = encore::cpu().description();
  if (kernels.find("avx512") != std::string::npos) return spin_avx512();
  if (kernels.find("avx2") != std::string::npos) return spin_avx2();
#endif
  return spin<Floats4>();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1) encore::set_thread_count(std::stoi(argv[1]));
  const int threads = encore::thread_count();
  double best = 0;
  for (int run = 0; run < 5; ++run) {
    double flops = 0;
    const auto start = std::chrono::steady_clock::now();
    encore::parallel_for(threads, [&](int64_t thread) {
      const double own = spin_as_the_kernels_do();
      if (thread == 0) flops = own * threads;
    });
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, flops / taken.count());
  }
  std::cout << best << '\n';
}
