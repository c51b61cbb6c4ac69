#include <array>
#include <charconv>

#include <encore/cli/commands.h>
#include <encore/cli/json.h>
#include <encore/cli/output.h>
#include <encore/ops/selftest.h>

namespace encore::cli {
namespace {

std::string scientific(double number) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number,
                                     std::chars_format::scientific, 1)
                           .ptr};
}

}  // namespace

Status selftest(const CommonFlags& common) {
  const SetUp set_up(common);
  const Device device = set_up.device();
  int64_t checks = 0;
  int64_t failures = 0;
  encore::selftest(device, [&](const KernelCheck& check) {
    ++checks;
    failures += check.ok ? 0 : 1;
    const std::string dtype = to_string(check.dtype);
    if (common.json) {
      print_json(
          {{"kernel", check.kernel}, {"dtype", dtype}, {"error", check.error}, {"ok", check.ok}});
    } else {
      print_line(aligned_left(check.kernel, 28) + aligned_left(dtype, 6) + scientific(check.error) +
                 (check.ok ? "  ok" : "  FAILED"));
    }
  });
  if (failures > 0) {
    fail(failures, " of ", checks, " checks failed on ", device.description(),
         ": do not trust its results");
  }
  if (!common.json) print_line(message("all ", checks, " checks passed on ", device.description()));
  return success;
}

}  // namespace encore::cli
