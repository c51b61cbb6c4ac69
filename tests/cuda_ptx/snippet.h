#pragma once

#include <algorithm>
#include <cstring>

#include <encore/core/error.h>
#include <encore/tests/cuda_ptx/module.h>

namespace encore::test {

/// Runs PTX in one block. It starts with the thread's index in `%r0`, and may use `tile` and
/// `other`, each 128 bytes of shared memory. Its result is `%r1`.
class Snippet {
 public:
  explicit Snippet(std::string_view body, unsigned threads = 32) : results(threads) {
    cuda_ptx::Module module(message(R"(
      .global .align 4 .b8 results[256];
      .entry snippet() .maxntid 64, 1, 1 {
        .reg .pred %p<4>; .reg .b16 %rs<4>; .reg .b32 %r<9>; .reg .b64 %rd<4>;
        .shared .align 16 .b8 tile[128];
        .shared .align 16 .b8 other[128];
        mov.u32 %r0, %tid.x;)",
                                    body, R"(
        mov.u64 %rd0, results;
        mad.wide.u32 %rd0, %r0, 4, %rd0;
        st.global.u32 [%rd0], %r1;
      })"));
    cuda_ptx::Kernel& kernel = *module.find("snippet");
    execute(kernel, {1, threads});
    const auto found = std::ranges::find(kernel.variables, "results", &cuda_ptx::Variable::name);
    std::memcpy(results.data(), found->data, threads * sizeof(uint32_t));
    for (const cuda_ptx::BasicBlock& block : kernel.blocks)
      instructions += block.executions * (block.end - block.first);
    instructions -= int64_t{4} * ((threads + 31) / 32);  // those around the body
  }

  /// Whether `%r1` ended as `expected(thread)` in every thread.
  template <class Expected>
  bool gives(Expected expected) const {
    uint32_t thread = 0;
    return std::ranges::all_of(results, [&](uint32_t x) { return x == expected(thread++); });
  }

  std::vector<uint32_t> results;
  /// The warp instructions of the body.
  int64_t instructions = 0;
};

}  // namespace encore::test
