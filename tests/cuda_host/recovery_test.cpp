// What the back end does when a library, the runtime or the GPU lets it down.

#include <encore/core/internal/device_sums.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/cuda/context.h>
#include <encore/tests/cuda_host/pretending.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

using cuda_host::Calls, cuda_host::calls, cuda_host::calls_since;

/// A result and both gradients. Each count of `channels` needs plans of its own.
Tensors convolve(int64_t channels, DType dtype, Device device) {
  manual_seed(1);
  const Tensor x =
      randn({2, 9, 7, channels}, DType::f32, cpu()).to(dtype).to(device).set_requires_grad();
  const Tensor weight =
      randn({3, channels, 3, 2}, DType::f32, cpu()).to(dtype).to(device).set_requires_grad();
  const Tensor y = conv2d(x, weight, {}, {.stride = {2, 1}, .padding = {1, 1}});
  backward(sum(y * y));
  return {y.detach(), x.grad(), weight.grad()};
}

void check_convolution(int64_t channels, DType dtype) {
  const Tensors got = convolve(channels, dtype, cuda()),
                expected = convolve(channels, dtype, cpu());
  for (size_t i = 0; i < got.size(); ++i)
    CHECK(relative_error(got[i], expected[i]) < (is_half(dtype) ? 0x1p-7 : 1e-5));
}

TEST_CASE("cuda recovery: a cuDNN engine that fails gives way to the next, and then to products") {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const int failing : {1, 2}) {
      // The stand-in has two fit engines, and three algorithms for a product.
      const Pretending faulty({.failing_choices = failing});
      const Warnings warnings;
      check_convolution(20 + failing, dtype);
      const auto of_cudnn = std::ranges::count_if(Warnings::all(), [](const std::string& text) {
        return text.starts_with("conv: cuDNN: CUDNN_STATUS_EXECUTION_FAILED: a planted fault");
      });
      CHECK(of_cudnn == 3 * failing);
      CHECK((std::ssize(Warnings::all()) > of_cudnn) == (failing == 2));
      // What has failed is not tried again.
      const size_t warned = Warnings::all().size();
      check_convolution(20 + failing, dtype);
      CHECK(Warnings::all().size() == warned);
    }
  }
}

TEST_CASE("cuda recovery: a product that no algorithm serves is an error") {
  const Pretending faulty({.failing_choices = 3});
  const Warnings warnings;
  CHECK_ERROR(matmul(ones({23, 29}, DType::f32, cuda()), ones({29, 31}, DType::f32, cuda())),
              "no working algorithm");
  CHECK(Warnings::all().size() == 3);
}

#ifndef ENCORE_ASAN  // which turns the cache off
TEST_CASE("cuda recovery: a kernel or a library that lacks memory gets the allocator's cache") {
  constexpr int64_t needed = 8 << 20;
  const DefaultDevice there(cuda());
  const Tensor x = ones({1, 5, 4, 2}), weight = ones({2, 2, 3, 3});
  const std::function<Tensor()> works[]{[&] { return x + x; },
                                        [&] { return matmul(x, transpose(x)); },
                                        [&] { return conv2d(x, weight, {}, {}); }};
  const Warnings warnings;
  for (const auto& work : works) {
    const Tensor expected = work();
    release_cached_memory(cuda());
    empty({32 * needed}, DType::u8);
    const Pretending hungry({.loading_bytes = needed});
    cuda_host::leave_room(0);
    const std::shared_ptr<void> at_exit(nullptr, [](void*) { cuda_host::leave_room({}); });
    CHECK(same_bits(work(), expected));
  }
  CHECK(Warnings::all().empty());
}
#endif

TEST_CASE("cuda recovery: a call that was held back outlasts a lack of memory") {
  const DefaultDevice there(cuda());
  const Tensor y = dropout_add(zeros({4, 8}), ones({4, 8}), 0.5);
  {
    const Pretending hungry({.loading_bytes = int64_t{1} << 40});
    cuda_host::leave_room(0);
    CHECK_THROWS_AS(cuda().synchronize(), OutOfMemory);
    cuda_host::leave_room({});
  }
  CHECK(y.to_vector() == std::vector<float>(32, 1));
}

TEST_CASE("cuda recovery: the inputs of a held call are not used again until it has run") {
  const DefaultDevice there(cuda());
  const Shape shape{64, 64};
  Tensor x = ones(shape);
  const void* const place = internal::view_of(x).data;
  const int64_t before = live_bytes();
  const Tensor y = dropout(std::exchange(x, {}), 0.5);
  CHECK(live_bytes() == before);
  Tensors others;
  for (int i = 0; i < 20; ++i)
    CHECK(internal::view_of(others.emplace_back(empty(shape))).data != place);
  CHECK(max(flatten(y), 0).item() == 2);
}

TEST_CASE("cuda recovery: a product's plan serves only biases as aligned as its own") {
  const DefaultDevice there(cuda());
  const Warnings warnings;
  const Tensor biases = arange(200, DType::f32);
  for (const int64_t first : {0, 4, 16, 1}) {
    const Tensor y = linear(ones({3, 11}), ones({12, 11}), slice(biases, 0, first, first + 12));
    CHECK(relative_error(y, expand(arange(12, DType::f32) + (first + 11), {3, 12})) == 0);
  }
  CHECK(Warnings::all().empty());
}

TEST_CASE("cuda recovery: a GPU that the kernels cannot run on is refused, with the reason") {
  const auto start = [] { internal::gpu::Context(0, internal::backend_of(cuda()).allocator()); };
  cuda();
  {
    const Pretending old({.capability = 61});
    CHECK_ERROR(start(), "has compute capability 6.1, and encore's kernels need 7.5 or later");
  }
  const Pretending unforeseen({.capability = 75, .kernel_architecture = 0});
  CHECK_ERROR(start(), "has no kernels for: add 75 to CMAKE_CUDA_ARCHITECTURES");
}

#if __has_include(<nccl.h>)
TEST_CASE("cuda recovery: a sum over replicas is polled until it is ready") {
  const DefaultDevice there(cuda());
  const auto sums =
      internal::join_nccl_group(internal::backend_of(cuda()), internal::new_nccl_group(), 0, 1);
  // The sum must wait for this call, which the back end holds back.
  const Tensor values = dropout_add(zeros({8}), full({8}, 3), 0.5);
  const Pretending slow({.polls_until_ready = 5});
  const Calls held = calls();
  sums->start(internal::view_of(values));
  CHECK(calls_since(held).launches == 1);
  sums->finish();
  CHECK(cuda_host::pretence.polls_until_ready == 0);
  // "Not ready" is no error of the next kernel's, nor a reason to run it twice.
  const Calls before = calls();
  const Tensor result = values + 1;
  CHECK(calls_since(before).launches == 1);
  CHECK(result.to_vector() == std::vector<float>(8, 4));
}
#endif

}  // namespace
}  // namespace encore::test
