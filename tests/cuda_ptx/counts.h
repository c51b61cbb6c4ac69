#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace encore::cuda_ptx {

/// A warp instruction is one PTX instruction that one warp passes, whichever of its lanes are
/// active.
struct Count {
  int64_t launches = 0, instructions = 0, mma = 0;
};

/// By the kernel's name.
using Counts = std::map<std::string, Count>;

/// Of every kernel of the program, since it began. Work that is still queued is left out.
Counts counts();
/// Of the kernels that have run since `before`.
Counts counts_since(const Counts& before);
Count total(const Counts& counts);

/// A line for each kernel, with a tab after each number. Instructions are divided by `units`.
std::string table_of(const Counts& counts, int64_t units = 1);

/// Writes what `ENCORE_PTX_COUNTS` and `ENCORE_PTX_LISTINGS` ask for. It runs at exit.
void report_counts();

}  // namespace encore::cuda_ptx
