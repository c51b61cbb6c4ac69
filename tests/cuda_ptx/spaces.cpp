#include <algorithm>

#include <encore/core/error.h>
#include <encore/tests/cuda_ptx/spaces.h>
#include <encore/tests/cuda_stand_ins/runtime.h>

namespace encore::cuda_ptx {
namespace {

const char* name_of(Space space) {
  constexpr std::array names{"generic", "global", "shared", "local", "param", "const"};
  return names.at(static_cast<size_t>(space));
}

}  // namespace

AddressSpaces::AddressSpaces(std::span<const Variable> variables,
                             std::span<const std::vector<char>> arguments, size_t dynamic_bytes,
                             int threads)
    : variables_(variables) {
  for (const Variable& variable : variables) {
    const size_t index = windows_.size();
    Window window{address_of_variable(index), variable.is_dynamic ? dynamic_bytes : variable.bytes,
                  variable.data};
    if (variable.space == Space::param) {
      window.data = const_cast<char*>(arguments[index].data());
    } else if (variable.space == Space::shared) {
      window.data = of_block_.emplace_back(window.bytes).data();
    } else if (variable.space == Space::local) {
      window.data = of_block_.emplace_back(window.bytes * threads).data();
      window.thread_stride = window.bytes;
    }
    windows_.push_back(window);
  }
}

void AddressSpaces::start_block() {
  for (std::vector<char>& bytes : of_block_) std::ranges::fill(bytes, static_cast<char>(poison));
}

AddressSpaces::Window AddressSpaces::window_around(uint64_t address, size_t bytes, Space space) {
  const auto holds = [&](const Window& window) {
    return window.bytes >= bytes && address - window.start <= window.bytes - bytes;
  };
  const uint64_t offset = space == Space::generic && address >= generic_offset ? generic_offset : 0;
  const Space wanted = space == Space::generic && offset == 0 ? Space::global : space;
  const uint64_t index = ((address - offset) >> variable_bits) - 1;
  if (index < windows_.size() && (offset != 0 || variables_[index].space == wanted)) {
    Window window = windows_[index];
    window.start += offset;
    if (holds(window)) return window;
    fail("out of bounds: ", bytes, " bytes at ", address - window.start, " in the ", window.bytes,
         " of ", variables_[index].name);
  }
  if (wanted != Space::global) fail("out of bounds: no ", name_of(space), " variable is there");
  if (holds(last_allocation_)) return last_allocation_;
  const auto* pointer = reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
  const std::span<const char> found = cuda_host::allocation_around(pointer);
  last_allocation_ = {reinterpret_cast<uint64_t>(found.data()), found.size(),
                      const_cast<char*>(found.data())};
  if (!holds(last_allocation_)) fail("out of bounds: no device allocation holds those bytes");
  return last_allocation_;
}

std::array<char*, warp_size> AddressSpaces::locate(const Warp& warp, const Instruction& in,
                                                   int operand, Space space, size_t bytes,
                                                   Mask mask) {
  const Slot* base = warp.read(in, operand);
  const auto offset = get<uint64_t>(warp.read(in, operand + 1), 0);
  uint64_t addresses[warp_size];
  if (in.is_wide(operand)) {
    for (int lane = 0; lane < warp_size; ++lane)
      addresses[lane] = get<uint64_t>(base, lane) + offset;
  } else {
    for (int lane = 0; lane < warp_size; ++lane)
      addresses[lane] = get<uint32_t>(base, lane) + static_cast<uint32_t>(offset);
  }

  // Usually the first lane's window serves them all, and that is quick to check.
  std::array<char*, warp_size> places;
  Window window = window_around(addresses[std::countr_zero(mask)], bytes, space);
  uint64_t strays = 0;
  for (int lane = 0; lane < warp_size; ++lane) {
    const uint64_t within = addresses[lane] - window.start;
    const uint64_t is_outside = (within | (window.bytes - bytes - within)) >> 63;
    strays |=
        (is_outside | (addresses[lane] & (bytes - 1))) & -uint64_t{(mask & lane_bits[lane]) != 0};
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    places[lane] = reinterpret_cast<char*>(reinterpret_cast<uint64_t>(window.data) + within);
  }
  if (strays == 0 && window.thread_stride == 0) return places;

  for_lanes(mask, [&](int lane) {
    if (addresses[lane] % bytes != 0) fail("misaligned address for ", bytes, " bytes");
    window = window_around(addresses[lane], bytes, space);
    places[lane] = window.data + (addresses[lane] - window.start) +
                   (warp.first_thread + lane) * window.thread_stride;
  });
  return places;
}

}  // namespace encore::cuda_ptx
