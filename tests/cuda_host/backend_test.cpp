#include <future>

#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/core/memory.h>
#include <encore/cuda/context.h>
#include <encore/cuda/libraries/conv.h>
#include <encore/tests/cuda_host/parity.h>
#include <encore/tests/cuda_stand_ins/memory.h>
#include <encore/tests/cuda_stand_ins/runtime.h>
#include <encore/tests/nn/toy_training.h>

namespace encore::test {
namespace {

using namespace internal;

/// Long enough to take two launches, with working space between them.
float sum_of_copies(float value, Device device) {
  const Tensor x = filled({1, 10000, 1}, value, DType::f32, device);
  const Tensor sum = empty({1, 1}, DType::f32, device);
  backend_of(device).reduce({ReduceArgs::Kind::sum, view_of(x), view_of(sum)});
  return sum.item();
}

TEST_CASE("cuda back end: devices are named, counted and bounded") {
  CHECK(cuda_is_built());
  CHECK(cuda(1) == parse_device("cuda:1"));
  CHECK(cuda(1) != cuda(0));
  CHECK(cuda().description().starts_with("host-built test device, not a GPU"));
  CHECK_ERROR(cuda(2), "cuda:2 is not available: this machine has 2 CUDA devices");
  CHECK_ERROR(cuda(-1), "cuda:-1 is not available");
}

TEST_CASE("cuda back end: a failing cudaMalloc is OutOfMemory, and leaves no error behind") {
  constexpr int64_t too_many = cuda_host::memory_bytes + 1;
  CHECK_THROWS_AS(empty({too_many}, DType::u8, cuda()), OutOfMemory);
  CHECK(sum_of_copies(1, cuda()) == 10000);

  static auto* const context = new gpu::Context(0, backend_of(cuda()).allocator());
  const int64_t before = context->scratch_bytes();
  CHECK_THROWS_AS(context->scratch<char>(too_many), OutOfMemory);
  CHECK(context->scratch_bytes() == before);
  CHECK(sum_of_copies(2, cuda()) == 20000);
}

TEST_CASE("cuda back end: Trainer recovers from a failing cudaMalloc, with no limit set") {
  const DefaultDevice there(cuda(1));
  const Rows rows = toy_rows(8, 30, 32);
  const auto run = [&](std::optional<int64_t> room) {
    release_cached_memory(cuda(1));
    cuda_host::leave_room(room);
    const std::shared_ptr<void> at_exit(nullptr, [](void*) { cuda_host::leave_room({}); });
    Tagger model({.layers = 4});
    return train(model, rows, toy_options(2, 8));
  };
  const History expected = run({});
  const int64_t needed = expected.steps[0].peak_bytes;
  const History recomputed = run(needed - needed / 16);
  CHECK(recomputed.worst() == nn::Recovery::recompute);
  CHECK(recomputed.losses == expected.losses);
  const History split = run(needed / 3);
  CHECK(split.worst() == nn::Recovery::split);
  CHECK(relative_error(split.losses, expected.losses) < 1e-5);
}

TEST_CASE("cuda back end: working space is counted, and used again") {
  sum_of_copies(1, cuda(1));
  const int64_t bytes = memory_stats(cuda(1)).scratch_bytes;
  CHECK(bytes > 0);
  sum_of_copies(1, cuda(1));
  CHECK(memory_stats(cuda(1)).scratch_bytes == bytes);
}

TEST_CASE("cuda back end: a convolution by products, in too little space for one go") {
  using gpu::ConvResult;
  const gpu::CurrentDevice current(0);
  static auto* const context = new gpu::Context(0, backend_of(cuda()).allocator());
  gpu::Matmul matmul;
  for (const int64_t groups : {1, 2}) {
    check_against_cpu(DType::f16, [&](Trial& on) {
      const ConvArgs given{on.input({2, 20, 1, 16}, DType::f16),
                           on.input({16, 16 / groups, 3, 1}, DType::f16),
                           on.input({2, 10, 1, 16}, DType::f16),
                           {2, 1, 1},
                           {},
                           groups};
      const auto run = [&](View ConvArgs::*view, void (Backend::*kernel)(const ConvArgs&),
                           ConvResult result) {
        ConvArgs args = given;
        args.*view = on.output((given.*view).shape, DType::f16);
        if (on->kind() == Device::Kind::cpu) return (backend_of(cpu()).*kernel)(args);
        on->synchronize();
        const gpu::Context::Loan loan(*context);
        gpu::conv_by_unfolding(*context, matmul, args, result, 1000);
        REQUIRE(cudaStreamSynchronize(context->stream()) == cudaSuccess);
      };
      run(&ConvArgs::y, &Backend::conv, ConvResult::y);
      run(&ConvArgs::x, &Backend::conv_input_grad, ConvResult::x);
      run(&ConvArgs::weight, &Backend::conv_weight_grad, ConvResult::weight);
    });
  }
}

TEST_CASE("cuda back end: f64 is an error") {
  const Tensor x = empty({3}, DType::f32, cuda());
  CHECK_ERROR(map_into(x, Formula::copy, {1.0}, DType::f64), "no f64 kernels");
}

TEST_CASE("cuda back end: host memory may be reused after an upload, pinned or not") {
  for (const bool pinned : {false, true}) {
    std::array values{1.0F, 2.0F};
    if (pinned) REQUIRE(cudaHostRegister(values.data(), sizeof values, 0) == cudaSuccess);
    const Tensor x = tensor(values, cuda());
    values = {};
    CHECK(x.to_vector() == std::vector{1.0F, 2.0F});
    if (pinned) CHECK(cudaHostUnregister(values.data()) == cudaSuccess);
  }
}

TEST_CASE("cuda back end: a thread that uses only device 1 is not sent to device 0") {
  const auto device_afterwards = [] {
    sum_of_copies(1, cuda(1));
    int current = -1;
    cudaGetDevice(&current);
    return current;
  };
  CHECK(std::async(std::launch::async, device_afterwards).get() == 1);
}

TEST_CASE("cuda back end: threads share devices, and keep their own current one") {
  const auto work = [](int thread) {
    cudaSetDevice(0);
    int right = 0;
    for (int round = 0; round < 10; ++round) {
      const auto value = static_cast<float>(thread + round);
      const float sum = sum_of_copies(value, cuda((thread + round) % 2));
      int current = -1;
      cudaGetDevice(&current);
      right += sum == 10000 * value && current == 0 ? 1 : 0;
    }
    return right;
  };
  std::array<std::future<int>, 4> results;
  for (int thread = 0; thread < 4; ++thread) {
    results.at(thread) = std::async(std::launch::async, work, thread);
  }
  for (auto& result : results) CHECK(result.get() == 10);
}

}  // namespace
}  // namespace encore::test
