#pragma once

#include <array>
#include <cstdint>

// Runs one wrapper of `cuda/kernels/` in one warp, on a GPU or a test device.

namespace encore::test {

/// Each lane's words.
using Registers = std::array<std::array<uint32_t, 16>, 32>;

enum class Probe {
  /// A lane's first words go to shared memory, where there were four 7s, and come back as words 0
  /// to 3. Odd lanes have no source.
  copy_4,
  copy_8,
  copy_16,
  /// Lane `l` gives the row that lane `31 - l` has in words 0 to 3, and gets those words.
  load_matrices,
  load_matrices_transposed,
  /// Words 0 to 7 are `c`, 8 to 11 are `a`, and the rest are `b`.
  multiply_bf16,
  multiply_f16,
  /// Of word 0.
  quick_exp,
  /// Word 0 becomes its sum over the warp, and word 1 its maximum over each four lanes.
  shuffles,
  /// Words 0 and 1 become their wide product, word 2 becomes `(0 & ~1) | 2`, and word 3 has its
  /// tops spread.
  words,
};

/// Without them, as on sm_75, no kernel copies or multiplies, and nor do the probes.
bool has_tensor_cores();
Registers run_probe(Probe probe, const Registers& given);

}  // namespace encore::test
