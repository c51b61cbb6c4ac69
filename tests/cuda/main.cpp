#define DOCTEST_CONFIG_IMPLEMENT

#include <cstdio>
#include <string_view>

#include <doctest/doctest.h>
#include <encore/core/device.h>

int main(int argc, char** argv) {
  constexpr int skipped = 77;
  if (argc > 1 && std::string_view(argv[1]) == "--needs-gpu" && encore::cuda_device_count() == 0) {
    std::puts("skipped: this machine has no GPU");
    return skipped;
  }
  return doctest::Context(argc, argv).run();
}
