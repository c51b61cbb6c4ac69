#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <encore/autograd/hooks.h>
#include <encore/core/internal/device_sums.h>
#include <encore/nn/train/communicator.h>

namespace encore::internal {

/// The gradients of one replica among several. They are views of a few flat tensors that are made
/// once and summed in place, so a replica with no memory left can still send and receive.
///
/// A round starts the sum of every bucket once, in one order, whatever else happens in it.
class Buckets {
 public:
  /// The parameters must be trainable and f32.
  Buckets(nn::Communicator& replicas, DeviceSums& sums, const Tensors& parameters, int64_t bytes);
  ~Buckets();
  Buckets(const Buckets&) = delete;
  Buckets& operator=(const Buckets&) = delete;

  /// Gives every parameter a gradient of zeros, and ends `send_when_ready`.
  void clear();
  /// The next backward pass is the round's last: as it completes a bucket, that is multiplied by
  /// `factor` and sent.
  void send_when_ready(double factor) { early_factor_ = factor; }
  /// If so, the gradients are not this replica's to clear until `finish`.
  bool has_sent() const { return sent_ > 0; }
  /// Multiplies and sends the buckets that are left, and waits for all the sums.
  void finish(double factor);
  /// For each parameter, whether a backward pass has reached it here since `clear`.
  const std::vector<uint8_t>& used() const { return used_; }

 private:
  struct Bucket {
    Tensor values;
    int64_t members = 0, complete = 0;
  };
  struct Member {
    Tensor parameter, grad;
    size_t bucket = 0;
  };

  void on_gradient(size_t member);
  void send_next(double factor);

  nn::Communicator& replicas_;
  DeviceSums& sums_;
  std::vector<Bucket> buckets_;
  std::vector<Member> members_;
  std::vector<HookHandle> hooks_;
  std::vector<uint8_t> used_;
  std::optional<double> early_factor_;
  /// A hook runs before its gradient is added, so that is complete only at the next hook.
  std::optional<size_t> arriving_;
  size_t sent_ = 0;
};

}  // namespace encore::internal
