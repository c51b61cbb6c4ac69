#pragma once

#include <optional>
#include <vector>

#include <encore/core/internal/kernel_args.h>
#include <encore/cuda/context.h>

namespace encore::internal::gpu {

/// Joins calls that follow each other into one kernel, which does not read back what it wrote:
///
/// - dropout with its residual sum, and then a layer norm;
/// - a layer norm's gradient, then dropout's, then the column sums that are a bias's gradient;
/// - an activation's gradient, with or without dropout, and then such sums;
/// - a group norm, and then a GELU.
///
/// It holds a call back until it sees the next. Every result is still written, with the same bits
/// as when the calls come apart. So the ops stay separate on the tape, and a replay may come
/// between.
class Joiner {
 public:
  Joiner(Context& context, Allocator& allocator) : context_(context), allocator_(allocator) {}

  void map(const MapArgs& args);
  void dropout(const DropoutArgs& args);
  void layer_norm(const NormArgs& args);
  void layer_norm_grad(const NormArgs& args);
  void group_norm(const NormArgs& args);
  void reduce(const ReduceArgs& args);

  /// Queues what is held. All other work on the device must come after this.
  void flush() { flush_with({}); }

 private:
  /// `next` is the result of the call that joins those held, if there is one.
  void flush_with(const View& next);
  template <class Launch>
  void release(const Launch& launch);

  Context& context_;
  Allocator& allocator_;
  /// With both, the dropout reads the norm's `dx`.
  std::optional<NormArgs> norm_grad_;
  std::optional<DropoutArgs> dropout_;
  /// Held by itself, with a copy of its lengths.
  std::optional<NormArgs> group_norm_;
  std::vector<int64_t> lengths_;
};

}  // namespace encore::internal::gpu
