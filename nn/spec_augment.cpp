#include <algorithm>
#include <set>

#include <encore/core/random.h>
#include <encore/nn/spec_augment.h>
#include <encore/ops/internal/checks.h>

namespace encore::nn {

Tensor draw_span_mask(const Lengths& lengths, int64_t size, const SpanOptions& options,
                      Device device) {
  const auto [probability, span, least_spans] = options;
  if (span < 1 || !(probability >= 0 && probability <= 1)) {
    fail("draw_span_mask: cannot cover a share of ", probability, " with spans of ", span);
  }
  const Shape shape{std::ssize(lengths), size};
  internal::checked_lengths("draw_span_mask", lengths, shape[0], size);
  // One key, whatever the sizes, so that a dry run need not draw the spans.
  Generator generator(static_cast<uint64_t>(default_generator().below(INT64_MAX)));
  if (device == meta()) return empty(shape, DType::boolean, device);

  std::vector<std::byte> mask(shape.numel());
  const double rounding = generator.uniform();
  for (int64_t row = 0; row < shape[0]; ++row) {
    const int64_t length = lengths[row];
    const double expected = probability * static_cast<double>(length) / static_cast<double>(span);
    const int64_t count =
        std::min(std::max(static_cast<int64_t>(expected + rounding), least_spans), length / span);
    // Floyd's way to choose distinct starts.
    std::set<int64_t> starts;
    for (int64_t last = length - span - count + 1; std::ssize(starts) < count; ++last) {
      if (!starts.insert(generator.below(last + 1)).second) starts.insert(last);
    }
    for (const int64_t start : starts) std::fill_n(&mask[row * size + start], span, std::byte{1});
  }
  return from_bytes(mask, shape, DType::boolean, device);
}

}  // namespace encore::nn
