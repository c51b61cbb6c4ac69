#pragma once

#include <cstdint>
#include <optional>

#include <encore/autograd/policy.h>
#include <encore/nn/train/trainer.h>

namespace encore::internal {

/// The ways to run a share of a batch, from the quickest to the one that needs least memory.
class Ladder {
 public:
  /// At first under `policy`, `piece` rows at a time.
  Ladder(Device device, Policy policy, int64_t piece)
      : device_(device), chosen_(policy), policy_(policy), piece_(piece) {}

  Policy policy() const { return policy_; }
  int64_t piece() const { return piece_; }
  nn::Recovery recovery() const { return recovery_; }

  /// To be called when the present way has run out of memory. False if there is no other.
  bool descend();

 private:
  Device device_;
  Policy chosen_, policy_;
  int64_t piece_;
  nn::Recovery recovery_ = nn::Recovery::none;
};

}  // namespace encore::internal
