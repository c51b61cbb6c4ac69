// Runs every test with the device that ENCORE_TEST_DEVICE names, or the CPU, as the default.

#define DOCTEST_CONFIG_IMPLEMENT
#include <cstdio>
#include <cstdlib>

#include <doctest/doctest.h>
#include <encore/core/device.h>

int main(int argc, char** argv) {
  constexpr int skipped = 77;
  const char* chosen = std::getenv("ENCORE_TEST_DEVICE");
  const std::string_view name = chosen != nullptr ? chosen : "cpu";
  if (name == "cuda" && encore::cuda_device_count() == 0) {
    std::puts("skipped: there is no GPU");
    return skipped;
  }
  const encore::DefaultDevice device(encore::parse_device(name));
  std::printf("testing on: %s\n", encore::default_device().description().c_str());
  return doctest::Context(argc, argv).run();
}
