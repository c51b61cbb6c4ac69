#include <random>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

TEST_CASE("the ledger counts live and peak bytes, each storage once") {
  const Device device = default_device();
  const int64_t start = live_bytes();
  reset_peak_memory(device);
  {
    Tensor x = empty({1000});
    const Tensor view = slice(x, 0, 10, 20);
    x = {};
    CHECK(live_bytes() == start + 4000);
    CHECK(empty({25}, DType::bf16).bytes() == 50);
  }
  CHECK(live_bytes() == start);
  CHECK(memory_stats(device).peak_bytes == start + 4050);
}

TEST_CASE("past its limit a device throws OutOfMemory and stays usable") {
  for (const Device device : {default_device(), meta()}) {
    const int64_t start = memory_stats(device).live_bytes;
    const MemoryLimit limit(device, start + 1000);
    const Tensor x = ones({200}, DType::f32, device);
    CHECK_THROWS_AS(x + 1, OutOfMemory);
    CHECK_ERROR(x + 1, "limit");
    CHECK(empty({50}, DType::f32, device).bytes() == 200);
    CHECK(memory_stats(device).live_bytes == start + 800);
  }
  CHECK_THROWS_AS(empty({int64_t{1} << 60}, DType::u8), OutOfMemory);
  CHECK(sum(ones({1000})).item() == 1000);
}

TEST_CASE("running out of memory anywhere in a step leaks nothing") {
  nn::Linear layer(16, 16);
  const Tensor x = randn({8, 16});
  const auto step = [&] { backward(sum(checkpoint([&] { return layer(gelu(layer(x))); }))); };
  step();
  const Tensor expected = layer.weight.grad();
  layer.zero_grad();
  const int64_t start = live_bytes();
  int failures = 0;
  for (int64_t room = 0; !layer.weight.grad().defined(); room += 64) {
    try {
      const MemoryLimit limit(default_device(), start + room);
      step();
    } catch (const OutOfMemory&) {
      ++failures;
      layer.zero_grad();
      REQUIRE(live_bytes() == start);
    }
  }
  CHECK(failures > 20);
  CHECK(same_bits(layer.weight.grad(), expected));
}

TEST_CASE("blocks of changing sizes never overlap, and the cache does not grow") {
  release_cached_memory(default_device());
  const int64_t reserved = memory_stats(default_device()).reserved_bytes;
  std::mt19937 random(1);
  Tensors slots(12);
  for (int64_t turn = 0; turn < 400; ++turn) {
    const size_t slot = random() % slots.size();
    if (slots[slot].defined())
      REQUIRE(slots[slot].to_vector() == std::vector(slots[slot].numel(), float(slot)));
    slots[slot] = full({static_cast<int64_t>(1 + random() % 60000)}, double(slot));
  }
  CHECK(memory_stats(default_device()).reserved_bytes <= reserved + (65 << 20));
  slots.clear();
  release_cached_memory(default_device());
  CHECK(memory_stats(default_device()).reserved_bytes <= reserved);
}

TEST_CASE("sizes are read with decimal and binary units") {
  CHECK(parse_bytes("900000000") == 900'000'000);
  CHECK(parse_bytes("900MB") == 900'000'000);
  CHECK(parse_bytes("1.5GiB") == 1'610'612'736);
  CHECK(parse_bytes("2 kib") == 2048);
  for (const char* bad : {"", "MB", "-1", "12 parsecs", "nan", "1e30", "1,5GB"})
    CHECK_ERROR(parse_bytes(bad), "not a size");
}

TEST_CASE("a large tensor on the host reuses the memory of scattered holes") {
  const DefaultDevice here(cpu());
  constexpr int64_t floats = 3 << 20;
  release_cached_memory(cpu());
  Tensors kept, passing;
  for (int i = 0; i < 16; ++i) {
    passing.push_back(ones({floats}));
    kept.push_back(full({floats / 8}, i));
  }
  passing.clear();
  const int64_t before = memory_stats(cpu()).reserved_bytes;
  const Tensor large = full({12 * floats}, 7);
  if (before > 16 * floats * 4)  // the cache may be off
    CHECK(memory_stats(cpu()).reserved_bytes - before < large.bytes() / 8);
  CHECK(mean(large).item() == 7);
  for (int i = 0; i < 16; ++i) CHECK(mean(kept[i]).item() == float(i));
}

TEST_CASE("the host's cache takes new pages only when it has no idle ones") {
  const DefaultDevice here(cpu());
  constexpr int64_t megabyte = 1 << 20;
  release_cached_memory(cpu());
  const MemoryStats before = memory_stats(cpu());
  // Each round's tensors are too large for the holes that the last one left.
  Tensors kept;
  for (int64_t size = 5; size < 13; ++size) {
    Tensors passing;
    for (int i = 0; i < 4; ++i) {
      passing.push_back(empty({size * megabyte}, DType::u8));
      kept.push_back(empty({megabyte / 16}, DType::u8));
    }
    const MemoryStats now = memory_stats(cpu());
    CHECK(now.reserved_bytes - before.reserved_bytes <=
          (now.live_bytes - before.live_bytes) * 3 / 2);
  }
}

TEST_CASE("under a limit, holes between tensors do not pile up on the host") {
  constexpr int64_t limit = 100 << 20;
  release_cached_memory(cpu());
  const MemoryStats before = memory_stats(cpu());
  const MemoryLimit within(cpu(), before.live_bytes + limit);
  Tensors kept, holes;
  for (int i = 0; i < 60; ++i) {
    holes.push_back(empty({1500 << 10}, DType::u8, cpu()));
    kept.push_back(empty({100 << 10}, DType::u8, cpu()));
  }
  holes.clear();
  for (int i = 0; i < 45; ++i) kept.push_back(ones({2 << 20}, DType::u8, cpu()));
  CHECK(memory_stats(cpu()).reserved_bytes - before.reserved_bytes < limit * 11 / 10);
  CHECK(sum(kept.back()).item<int64_t>() == 2 << 20);
}

TEST_CASE("a limit can be read without changing it") {
  CHECK(!memory_limit(meta()));
  {
    const MemoryLimit limit(meta(), 123);
    CHECK(memory_limit(meta()) == 123);
  }
  CHECK(!memory_limit(meta()));
}

}  // namespace
}  // namespace encore::test
