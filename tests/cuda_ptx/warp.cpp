#include <encore/tests/cuda_ptx/warp.h>

namespace encore::cuda_ptx {

void Warp::blend(Slot& to, const Slot& from, Mask mask) {
  Slot result;
  for (int lane = 0; lane < warp_size; ++lane) {
    const uint32_t takes = -uint32_t{(mask & lane_bits[lane]) != 0};
    result[lane] = (from[lane] & takes) | (to[lane] & ~takes);
  }
  to = result;
}

void Warp::extend(Slot* to, bool is_signed, Mask mask) {
  Slot high;
  for (int lane = 0; lane < warp_size; ++lane) high[lane] = is_signed ? -(to[0][lane] >> 31) : 0;
  blend(to[1], high, mask);
}

}  // namespace encore::cuda_ptx
