// Planted faults, each of which the host-built device must catch.

#include <cublasLt.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include <encore/core/internal/map.h>
#include <encore/core/internal/portable.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/tests/cuda_host/platform.h>
#include <encore/tests/cuda_host/thread_order.h>
#include <encore/tests/support/support.h>

// After the platform, as in the kernels' own build.
#include <encore/cuda/kernels/collective.cuh>

namespace encore::test {
namespace {

using namespace internal::gpu;

constexpr int threads = 64;

Context& context() {
  cudaSetDevice(0);
  static auto* const own = new Context(0, internal::backend_of(cuda()).allocator());
  return *own;
}

/// What one block of `kernel` leaves in a fresh allocation of a float per thread.
std::vector<float> output_of(void (*kernel)(float*)) {
  cudaSetDevice(0);
  const size_t bytes = threads * sizeof(float);
  const std::unique_ptr<void, decltype(&cudaFree)> out(allocate_or_null(bytes), cudaFree);
  launch(context(), "planted", kernel, {1, threads}, static_cast<float*>(out.get()));
  std::vector<float> values(threads);
  check(
      cudaMemcpyAsync(values.data(), out.get(), bytes, cudaMemcpyDeviceToHost, context().stream()),
      "copy");
  check(cudaStreamSynchronize(context().stream()), "planted");
  return values;
}

bool has_nan(const std::vector<float>& values) {
  return std::any_of(values.begin(), values.end(), [](float value) { return std::isnan(value); });
}

/// Each thread reads what the one before it wrote, which forward order alone would forgive.
template <bool Waits>
void shift_kernel(float* out) {
  ENCORE_SHARED(float[threads], values);
  values[thread_index()] = static_cast<float>(thread_index());
  if (Waits) __syncthreads();
  global(out + thread_index()) = values[std::max(thread_index() - 1, 0)];
}

TEST_CASE("host-built device: a missing barrier shows") {
  for (const char* order : {"shuffled", "reversed", "forward"}) {
    const ThreadOrder scope(order);
    const std::vector<float> shifted = output_of(shift_kernel<true>);
    CHECK(!has_nan(shifted));
    CHECK(shifted.back() == threads - 2);
    CHECK(has_nan(output_of(shift_kernel<false>)) == (std::string_view(order) != "forward"));
  }
  const ThreadOrder misspelt("sideways");
  CHECK_ERROR(output_of(shift_kernel<true>), "ENCORE_THREAD_ORDER must be");
}

/// Each thread copies 16 bytes of zeros, and reads its neighbour's.
template <bool Finishes, bool Waits>
void copy_kernel(float* out) {
  ENCORE_SHARED(float4[threads], values);
  start_copy<16>(&values[thread_index()], out, false);
  if (Finishes) finish_copies();
  if (Waits) __syncwarp();
  global(out + thread_index()) = values[thread_index() ^ 1].x;
  finish_copies();
}

TEST_CASE("host-built device: a copy to shared memory that nothing waited for shows") {
  CHECK(output_of(copy_kernel<true, true>) == std::vector<float>(threads, 0));
  CHECK(has_nan(output_of(copy_kernel<false, true>)));
  CHECK(has_nan(output_of(copy_kernel<true, false>)));
  const auto never_finishes = [](float* out) {
    ENCORE_SHARED(float[threads], values);
    start_copy<4>(&values[thread_index()], out, true);
  };
  CHECK_ERROR(output_of(never_finishes), "ends before its copies");
}

TEST_CASE("host-built device: a warp's instructions refuse an overrun and a split warp") {
  const auto overruns = [](float*) {
    ENCORE_SHARED(uint4[warp_size], rows);
    load_matrices<false>(reinterpret_cast<uint16_t*>(rows + lane_index() + 1));
  };
  const auto splits = [](float*) {
    if (lane_index() < 16) __syncwarp();
    if (lane_index() >= 16) __shfl_xor_sync(0xFFFFFFFFU, 1, 1);
  };
  CHECK_ERROR(output_of(overruns), "outside shared memory");
  CHECK_ERROR(output_of(splits), "different instructions");
}

/// Lanes lie `Step` floats apart, in shared memory and, as far as it goes, in global memory.
template <int Step>
void strided_kernel(float* out) {
  ENCORE_SHARED(float[threads * Step], values);
  shared(&values[thread_index() * Step]) = global(out + lane_index() * Step % threads);
}

TEST_CASE("host-built device: scattered accesses and bank conflicts are counted") {
  const auto traffic_of = [](void (*kernel)(float*)) {
    cuda_host::start_counting_traffic();
    output_of(kernel);
    const cuda_host::Traffic x = cuda_host::stop_counting_traffic();
    return std::array{x.bytes, x.wide_bytes, x.sectors, x.least_sectors, x.passes, x.least_passes};
  };
  using Counts = std::array<int64_t, 6>;
  CHECK(traffic_of(strided_kernel<1>) == Counts{256, 0, 8, 8, 2, 2});
  CHECK(traffic_of(strided_kernel<2>) == Counts{256, 0, 16, 8, 4, 2});
  CHECK(traffic_of(strided_kernel<32>) == Counts{16, 0, 4, 2, 64, 2});
}

TEST_CASE("host-built device: a missing wait for the copies' stream shows") {
  const auto arrives = [](float value) {
    const std::vector<float> values(Staging::least_side_copy / sizeof(float), value);
    return tensor(values, cuda()).to_vector() == values;
  };
  CHECK(arrives(1));
  cuda_host::pretence.forgets_stream_waits = true;
  CHECK(!arrives(2));
  cuda_host::pretence.forgets_stream_waits = false;
  CHECK(arrives(3));
}

TEST_CASE("host-built device: divergent barriers and shuffles fail, and it recovers") {
  const auto skips_barrier = [](float*) {
    if (thread_index() != 5) __syncthreads();
  };
  const auto takes_another_barrier = [](float*) {
    if (thread_index() < warp_size) __syncthreads();
    if (thread_index() >= warp_size) __syncthreads();
  };
  const auto skips_shuffle = [](float*) {
    if (thread_index() != 5) across_lanes(1, Sum{});
  };
  CHECK_ERROR(output_of(skips_barrier), "never reach a barrier");
  CHECK_ERROR(output_of(takes_another_barrier), "different barriers");
  CHECK_ERROR(output_of(skips_shuffle), "never reach a barrier or a shuffle");
  const auto counts = [](float* out) { global(out + thread_index()) = across_block(1, Sum{}); };
  CHECK(output_of(counts) == std::vector<float>(threads, threads));
}

TEST_CASE("host-built device: bad addresses and too much shared memory fail") {
  static float on_host = 0;
  const auto misaligned = [](float* out) { global(reinterpret_cast<float4*>(out + 1)) = {}; };
  const auto greedy = [](float* out) {
    ENCORE_SHARED(float[12 * 1024 + 1], values);
    global(out) = values[0];
  };
  CHECK_ERROR(output_of([](float*) { global(&on_host) = 1; }), "touched host memory");
  CHECK_ERROR(output_of(misaligned), "misaligned address");
  CHECK_ERROR(output_of(greedy), "48 KB");
}

TEST_CASE("host-built device: fresh memory is NaN") {
  CHECK(has_nan(output_of([](float*) {})));
}

TEST_CASE("host-built device: launches that a GPU refuses are refused") {
  void (*const idle)() = [] {};
  cudaStream_t stream = context().stream();
  CHECK_ERROR(launch(context(), "idle", idle, {0, 32}), "idle failed: invalid configuration");
  CHECK_ERROR(launch(context(), "idle", idle, {1, 1025}), "invalid configuration");
  CHECK(enqueue(idle, {1, 65536, 1}, 1, 0, stream) == cudaErrorInvalidConfiguration);
  CHECK(enqueue(idle, 1, {1, 1, 65}, 0, stream) == cudaErrorInvalidConfiguration);
  CHECK(enqueue(idle, 1, 1024, 0, stream) == cudaSuccess);
  CHECK(enqueue(idle, 1, 1, 49 << 10, stream) == cudaErrorInvalidValue);
  CHECK_ERROR(launch(context(), "idle", idle, {1, 32, 228 << 10}), "invalid argument");
  const CurrentDevice other(1);
  CHECK(enqueue(idle, 1, 1, 0, stream) == cudaErrorInvalidResourceHandle);
}

TEST_CASE("host-built device: work waits in its stream") {
  static int runs = 0;
  runs = 0;
  launch(context(), "count", +[] { ++runs; }, {3, 2});
  CHECK(runs == 0);
  CHECK(cudaStreamSynchronize(context().stream()) == cudaSuccess);
  CHECK(runs == 6);
}

/// Runs `action` in a child process, with its reports silenced, and returns the exit status.
int exit_status_of(const std::function<void()>& action) {
  const pid_t child = fork();
  if (child == 0) {
    close(STDERR_FILENO);
    std::signal(SIGSEGV, [](int) { _exit(SIGSEGV); });
    action();
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST_CASE("host-built device: host code cannot touch device memory") {
  const Tensor x = internal::filled({4}, 1, DType::f32, cuda());
  cuda().synchronize();
  const volatile float* element = static_cast<float*>(internal::view_of(x).data);
  CHECK(exit_status_of([&] { _exit(static_cast<int>(*element)); }) == SIGSEGV);
}

#ifdef ENCORE_ASAN
template <int SharedSkip, int GlobalSkip>
void overrun_kernel(float* out) {
  ENCORE_SHARED(float[threads], values);
  const float* shared = values;
  global(out + thread_index() + GlobalSkip) = shared[thread_index() + SharedSkip];
}

TEST_CASE("host-built device: the sanitizer stops an overrun by one element") {
  CHECK(exit_status_of([] { output_of(overrun_kernel<0, 0>); }) == 0);
  CHECK(exit_status_of([] { output_of(overrun_kernel<1, 0>); }) != 0);
  CHECK(exit_status_of([] { output_of(overrun_kernel<0, 1>); }) != 0);
}
#endif

TEST_CASE("host-built device: cuBLAS refuses a leading dimension below the rows") {
  const auto heuristics = [](int64_t leading) {
    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatrixLayout_t square = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;
    cublasLtCreate(&handle);
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatrixLayoutCreate(&square, CUDA_R_32F, 8, 8, leading);
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatmulHeuristicResult_t result{};
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle, operation, square, square, square, square, preference, 1, &result, &count);
    cublasLtMatmulPreferenceDestroy(preference);
    cublasLtMatrixLayoutDestroy(square);
    cublasLtMatmulDescDestroy(operation);
    return status;
  };
  CHECK(heuristics(8) == CUBLAS_STATUS_SUCCESS);
  CHECK(heuristics(7) == CUBLAS_STATUS_INVALID_VALUE);
}

TEST_CASE("host-built device: the libraries refuse host memory and wrong sizes") {
  const Tensor here = empty({1, 4, 4}, DType::f32, cuda(1)),
               there = empty({1, 4, 4}, DType::f32, cpu());
  const internal::View good = internal::view_of(here), bad = internal::view_of(there);
  // On the second device, since the product's algorithms are given up for good.
  internal::Backend& backend = internal::backend_of(cuda(1));
  const Warnings warnings;
  CHECK_ERROR(backend.matmul({good, bad, {}, good}), "cuBLAS has no working algorithm");
  CHECK(Warnings::all().at(0).starts_with("matmul: cuBLAS: an invalid value"));
  const internal::View image = internal::view_of(here, {1, 2, 2, 4}),
                       weight = internal::view_of(here, {4, 4, 1, 1});
  const auto input_grad = [&](const internal::ConvArgs::Axis& width) {
    backend.conv_input_grad({image, weight, image, {}, width, 1});
  };
  CHECK_ERROR(input_grad({.padding = -1}), "out of range");
  CHECK_ERROR(input_grad({.stride = 2}), "the wrong size");
}

}  // namespace
}  // namespace encore::test
