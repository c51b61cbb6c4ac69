#include <encore/cuda/staging.h>
#include <encore/tests/cuda_stand_ins/runtime.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

TEST_CASE("host-built device: a missing wait between a transfer and its reader shows") {
  constexpr int64_t size = internal::gpu::Staging::least_side_copy / sizeof(float);
  const Offloading offloading(cuda(), {.to_host = true});
  const auto survives = [](double value, bool on_the_way_out, bool on_the_way_in) {
    const Tensor x = full({size}, value, DType::f32, cuda());
    cuda_host::pretence.forgets_stream_waits = on_the_way_out;
    offload({x});
    cuda_host::pretence.forgets_stream_waits = on_the_way_in;
    const double total = sum(x).item();
    cuda_host::pretence.forgets_stream_waits = false;
    return total == value * size;
  };
  CHECK(survives(1, false, false));
  CHECK(!survives(2, true, false));
  CHECK(!survives(3, false, true));
  CHECK(survives(4, false, false));
}

}  // namespace
}  // namespace encore::test
