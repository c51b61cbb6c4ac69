#pragma once

#include <cstdint>
#include <functional>

namespace encore::nn {

/// What the learning rate is multiplied by at an update, counted from 1.
using Schedule = std::function<double(int64_t update)>;

/// Each of these rises in a line from `1 / warmup` at the first update to 1 at update `warmup`.
/// None knows how long a run is, so making a run longer changes no step that it has taken.
namespace schedule {

/// Then stays at 1.
Schedule constant(int64_t warmup = 0);
/// Then falls as `sqrt(warmup / update)`.
Schedule inverse_sqrt(int64_t warmup);
/// Then falls in a line, to reach 0 just after update `last`.
Schedule linear(int64_t warmup, int64_t last);
/// Then falls along half a cosine, to reach 0 just after update `last`.
Schedule cosine(int64_t warmup, int64_t last);

}  // namespace schedule
}  // namespace encore::nn
