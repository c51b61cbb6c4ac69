#pragma once

#include <cstdint>

namespace encore {

/// Totals over all threads since the process began; subtract two to measure a step.
/// FLOPs are those of products, convolutions and attention, at 2 per multiply-add.
struct TapeStats {
  int64_t live_nodes = 0;
  int64_t created_nodes = 0;
  /// Nodes run again to rebuild a dropped value, once for each time.
  int64_t replayed_nodes = 0;
  /// Recorded or not.
  int64_t forward_flops = 0;
  int64_t backward_flops = 0;
  int64_t recomputed_flops = 0;

  TapeStats operator-(const TapeStats& earlier) const;
};

TapeStats tape_stats();

}  // namespace encore
