// Picks or draws the best columns of each row.

#include <encore/core/internal/choice.h>
#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

constexpr float lowest = minus_infinity<float>;

/// The lowest score that top-k and top-p leave in. `weights` is working space.
float least_kept(const ChooseArgs::Sampling& sampling, int64_t n, const float* scores,
                 float* weights) {
  const auto weight_from = [=](float threshold) {
    return sum_of(
        n, [=](Floats score, Floats weight) { return select(threshold <= score, weight, 0); },
        scores, weights);
  };
  float least = lowest;
  if (sampling.top_k > 0 && sampling.top_k < n) {
    std::fill_n(weights, n, 1.0F);
    const auto wanted = static_cast<float>(sampling.top_k);
    least = highest_threshold([&](float threshold) { return weight_from(threshold) >= wanted; });
  }
  if (sampling.top_p >= 1) return least;
  const float top = max_of(n, scores);
  transform(
      n, weights, [&](Floats score) { return exp((score - top) / sampling.temperature); }, scores);
  // The best score weighs 1, and always stays.
  const float wanted = std::max(sampling.top_p * weight_from(least), 1.0F);
  return std::max(
      least, highest_threshold([&](float threshold) { return weight_from(threshold) >= wanted; }));
}

/// Keeps `out` sorted by rank. Few columns beat its last entry, so this is one pass.
void keep_best(int64_t n, const float* scores, const float* ranks, int64_t count, float* out) {
  constexpr int64_t fields = 3;
  for (int64_t place = 0; place < count; ++place)
    std::ranges::copy(std::array{-1.0F, lowest, lowest}, out + place * fields);
  float bar = lowest;
  for (int64_t column = 0; column < n; ++column) {
    if (ranks[column] <= bar) continue;
    const float rank = std::isnan(ranks[column]) ? -lowest : ranks[column];
    if (rank <= bar) continue;
    float* place = out + (count - 1) * fields;
    for (; place != out && place[-1] < rank; place -= fields)
      std::copy_n(place - fields, fields, place);
    std::ranges::copy(std::array{static_cast<float>(column), scores[column], rank}, place);
    bar = out[count * fields - 1];
  }
}

}  // namespace

void CpuBackend::choose(const ChooseArgs& args) {
  const int64_t n = args.scores.shape[1];
  const int64_t count = args.out.shape[1];
  for_ranges(args.scores.shape[0], n, [&](int64_t begin, int64_t end) {
    const Scratch<float> noisy(args.samples ? n : 0);
    for (int64_t row = begin; row < end; ++row) {
      const float* scores = data_if<float>(args.scores, row * n);
      if (args.samples) {
        const float least = least_kept(args.sampling, n, scores, noisy.data());
        for (int64_t i = 0; i < n; ++i) {
          noisy[i] = scores[i] < least ? lowest
                                       : scores[i] / args.sampling.temperature +
                                             gumbel_value(args.sampling.key, row, i, n);
        }
      }
      keep_best(n, scores, args.samples ? noisy.data() : scores, count,
                data_if<float>(args.out, row * args.out.strides[0]));
    }
  });
}

}  // namespace encore::internal::cpu_kernels
