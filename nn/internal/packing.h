#pragma once

#include <cstdint>

#include <encore/core/tensor.h>

namespace encore::internal {

/// Takes the padding out of a batch. A *packed* tensor is [1, positions, ...], with the valid
/// positions of all rows end to end, so ops that treat each position alone do no work on padding.
/// Attention and convolutions unpack their inputs.
///
/// Attention then keeps its result in both forms. So that a ragged batch never needs more memory
/// than a full one, a batch with little padding stays as it is, and both conversions do nothing.
class Packing {
 public:
  Packing() = default;
  Packing(const Lengths& lengths, int64_t time, Device device);

  static bool is_worthwhile(const Lengths& lengths, int64_t time);
  bool is_active() const { return !lengths_.empty(); }
  /// Empty unless it is active.
  const Lengths& lengths() const { return lengths_; }

  /// Of [batch, time, ...].
  Tensor pack(const Tensor& x) const;
  /// The padding is zeros. A tensor that is not packed, such as a table, passes unchanged.
  Tensor unpack(const Tensor& x) const;

  /// Tells attention and hooks how this thread's layers are packed.
  class Scope {
   public:
    [[nodiscard]] explicit Scope(const Packing& packing);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const Packing* outer_;
  };
  /// That of the innermost scope, or else one that is not active.
  static const Packing& current();

 private:
  Lengths lengths_;
  /// [1, positions]: each one's place in the batch.
  Tensor places_;
  /// [batch, time]: the reverse, with -1 for padding.
  Tensor positions_;
};

}  // namespace encore::internal
