#pragma once

#include <encore/nn/linear.h>
#include <encore/nn/models/internal/activations.h>

namespace encore::internal {

/// Whose keys, defaults and weight names a disentangled encoder has. DeBERTa v3 is v2.
enum class Dialect { deberta, deberta_v2, sew_d };

/// Which row of the table of relative positions each distance reads.
struct PositionBuckets {
  /// The table has `2 * span` rows. Zero without relative attention.
  int64_t span = 0;
  /// If positive, distances beyond half of `span` share rows, on a logarithmic scale that reaches
  /// the table's ends here.
  int64_t farthest = 0;

  /// As `AttentionOptions::position_rows`, for a row of this length attending to itself.
  std::vector<int64_t> rows(int64_t length) const;
};

struct DisentangledSettings {
  DisentangledSettings(nn::Config from, Dialect chosen);

  nn::Config config;
  Dialect dialect;
  int64_t width, heads, layers, inner_width;
  double epsilon, dropout, attention_dropout;
  Activation activation;
  nn::LinearOptions linear;

  PositionBuckets buckets;
  bool content_to_position = false, position_to_content = false;
  /// Whether positions go through the projections of the content's queries and keys.
  bool shares_projections = false;
  bool norms_positions = false;
  /// Of the convolution beside the first layer; zero for none.
  int64_t conv_taps = 0;
  double score_scale = 1;
};

}  // namespace encore::internal
