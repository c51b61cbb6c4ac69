#include <algorithm>
#include <cmath>
#include <utility>

#include <encore/autograd/anomaly.h>
#include <encore/autograd/internal/interception.h>
#include <encore/core/internal/thread_state.h>

namespace encore {

DetectAnomaly::DetectAnomaly(bool enabled)
    : previous_(std::exchange(internal::thread_state().detect_anomaly, enabled)) {}

DetectAnomaly::~DetectAnomaly() { internal::thread_state().detect_anomaly = previous_; }

void internal::check_finite(const Op& op, std::string_view role, size_t index,
                            const Tensor& value) {
  if (!value.defined() || !is_floating(value.dtype()) || value.device() == meta()) return;
  const std::vector<double> values = value.to_vector<double>();
  const auto bad = std::ranges::find_if(values, [](double x) { return !std::isfinite(x); });
  if (bad == values.end()) return;
  fail("anomaly: ", op.name(), " gave ", std::isnan(*bad) ? "NaN" : "an infinity", " at element ",
       bad - values.begin(), " of ", role, " ", index, ", ", value.dtype(), " ", value.shape());
}

}  // namespace encore
