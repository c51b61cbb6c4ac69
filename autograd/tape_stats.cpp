#include <encore/autograd/internal/node.h>
#include <encore/autograd/tape_stats.h>

namespace encore {

TapeStats TapeStats::operator-(const TapeStats& earlier) const {
  return {live_nodes - earlier.live_nodes,         created_nodes - earlier.created_nodes,
          replayed_nodes - earlier.replayed_nodes, forward_flops - earlier.forward_flops,
          backward_flops - earlier.backward_flops, recomputed_flops - earlier.recomputed_flops};
}

TapeStats tape_stats() {
  const internal::Counters& totals = internal::counters;
  const int64_t destroyed = totals.destroyed_nodes, created = totals.created_nodes;
  return {created - destroyed,   created,
          totals.replayed_nodes, totals.forward_flops,
          totals.backward_flops, totals.recomputed_flops};
}

}  // namespace encore
