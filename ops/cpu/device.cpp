// Picks the copy of the kernels that this processor can run.

#include <cstdlib>
#include <string_view>
#include <vector>

#include <encore/core/error.h>
#include <encore/core/internal/backend.h>

using encore::internal::Backend;

extern "C" {
Backend* encore_make_baseline_backend(const char* name);
Backend* encore_make_avx2_backend(const char* name);
Backend* encore_make_avx512_backend(const char* name);
}

namespace encore {
namespace {

struct Variant {
  const char* name;
  Backend* (*make)(const char*);
};

#ifdef __x86_64__
/// Every processor with these two has F16C, which clang 14 cannot ask for.
[[maybe_unused]] bool has_avx2() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

[[maybe_unused]] bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}
#endif

/// Of those that were built, from the plainest to the fastest.
std::vector<Variant> runnable_variants() {
  std::vector<Variant> variants;
#ifdef ENCORE_HAS_BASELINE
  variants.push_back({"baseline", encore_make_baseline_backend});
#endif
#ifdef ENCORE_HAS_AVX2
  if (has_avx2()) variants.push_back({"avx2", encore_make_avx2_backend});
#endif
#ifdef ENCORE_HAS_AVX512
  if (has_avx512()) variants.push_back({"avx512", encore_make_avx512_backend});
#endif
  if (variants.empty()) {
    fail("this build's CPU kernels are for another processor: build again with `./dev build`, or ",
         "with ENCORE_CPU_KERNELS empty");
  }
  return variants;
}

Backend* make_backend() {
  const std::vector<Variant> variants = runnable_variants();
  const char* chosen = std::getenv("ENCORE_CPU");
  if (chosen == nullptr || *chosen == 0) chosen = variants.back().name;
  std::string names;
  for (const Variant& variant : variants) {
    if (std::string_view(chosen) == variant.name) return variant.make(variant.name);
    names += message(names.empty() ? "" : ", ", variant.name);
  }
  fail("ENCORE_CPU is '", chosen, "', but on this processor this build runs only: ", names);
}

}  // namespace

Device cpu() {
  static Backend* const backend = make_backend();
  return backend->device();
}

}  // namespace encore
