#include <algorithm>
#include <cmath>

#include <encore/tests/support/tensors.h>

namespace encore::test {

double relative_error(const Values& actual, const Values& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double difference = 0;
  double scale = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isinf(expected[i]) && actual[i] == expected[i]) continue;
    if (!std::isfinite(actual[i] - expected[i])) return INFINITY;
    difference = std::max(difference, std::abs(actual[i] - expected[i]));
    scale = std::max(scale, std::abs(expected[i]));
  }
  return scale > 0 ? difference / scale : difference;
}

double relative_error(const Tensor& actual, const Values& expected) {
  return relative_error(actual.to_vector<double>(), expected);
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  return actual.shape() == expected.shape() ? relative_error(actual, expected.to_vector<double>())
                                            : INFINITY;
}

bool same_bits(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  return a.shape() == b.shape() && a.dtype() == b.dtype() && to_bytes(a) == to_bytes(b);
}

int64_t live_bytes() { return memory_stats(default_device()).live_bytes; }

void check_predicts(const nn::StudyResult& dry, const nn::StudyResult& real) {
  CHECK(dry.parameter_bytes == real.parameter_bytes);
  CHECK(dry.saved_bytes == real.saved_bytes);
  CHECK(dry.weight_cast_bytes == real.weight_cast_bytes);
  CHECK(dry.peak_bytes == real.peak_bytes);
  CHECK(dry.forward_flops == real.forward_flops);
  CHECK(dry.flops == real.flops);
  CHECK(dry.recomputed_flops == real.recomputed_flops);
  CHECK(dry.tape_nodes == real.tape_nodes);
}

}  // namespace encore::test
