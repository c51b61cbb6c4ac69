#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include <encore/core/error.h>
#include <encore/core/internal/backend.h>
#include <encore/core/internal/derived.h>
#include <encore/core/memory.h>

namespace encore {

MemoryStats memory_stats(Device device) {
  MemoryStats stats = internal::backend_of(device).allocator().stats();
  stats.scratch_bytes = internal::backend_of(device).scratch_bytes();
  return stats;
}

void reset_peak_memory(Device device) { internal::backend_of(device).allocator().reset_peak(); }
void release_cached_memory(Device device) {
  internal::forget_all_derived(device);
  device.synchronize();  // a call that is held back may retain memory
  internal::backend_of(device).allocator().release_cache();
}

std::optional<int64_t> set_memory_limit(Device device, std::optional<int64_t> bytes) {
  if (bytes && *bytes < 0) fail("a memory limit cannot be negative, got ", *bytes);
  return internal::backend_of(device).allocator().set_limit(bytes);
}

std::optional<int64_t> memory_limit(Device device) {
  return internal::backend_of(device).allocator().limit();
}

MemoryLimit::~MemoryLimit() { internal::backend_of(device_).allocator().set_limit(previous_); }

int64_t parse_bytes(std::string_view text) {
  using Unit = std::pair<std::string_view, double>;
  constexpr std::array units{Unit{"", 1},         Unit{"b", 1},        Unit{"kb", 1e3},
                             Unit{"mb", 1e6},     Unit{"gb", 1e9},     Unit{"tb", 1e12},
                             Unit{"kib", 0x1p10}, Unit{"mib", 0x1p20}, Unit{"gib", 0x1p30},
                             Unit{"tib", 0x1p40}};
  const char* end = text.data() + text.size();
  double number = -1;
  const auto parsed = std::from_chars(text.data(), end, number);
  std::string suffix;
  for (const char c : std::string_view(parsed.ptr, end)) {
    if (c != ' ') suffix += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  for (const auto& [name, factor] : units) {
    const double bytes = number * factor;
    if (name == suffix && bytes >= 0 && bytes < 0x1p63) return std::llround(bytes);
  }
  fail("'", text, "' is not a size: write bytes, or a number with a unit, as in 900MB or 1.5GiB");
}

}  // namespace encore
