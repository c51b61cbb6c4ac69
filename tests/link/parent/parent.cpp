// Checks that encore has the devices asked for, and that its parent's -ffast-math did not reach it.
//
//   parent HAS_CUDA

#include <string_view>

#include <encore/encore.h>

int main(int, char** argv) {
  using namespace encore;
  const Tensor nan = zeros({40}) / zeros({40});
  const bool sees_nan = all(isnan(nan)).item() > 0.5 && any(isfinite(nan)).item() < 0.5;
  return sees_nan && cuda_is_built() == (std::string_view(argv[1]) == "ON") ? 0 : 1;
}
