#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include <encore/core/internal/device_sums.h>
#include <encore/core/tensor.h>
#include <encore/nn/train/optimizer.h>

// How an optimizer goes through its parameters: whole, or in the pieces that offloading and
// sharding call for. An update is element-wise, so the pieces change no bit.

namespace encore::internal {

/// The part of each parameter whose optimizer state one replica keeps.
struct Shard {
  int64_t first(int64_t elements) const {
    return index == count ? elements : elements * index / count / unit * unit;
  }
  Shard of(int replica) const { return {replica, count, unit}; }
  int64_t size(int64_t elements) const { return of(index + 1).first(elements) - first(elements); }

  int index = 0, count = 1;
  /// Each part begins at a multiple of this.
  int64_t unit = 1;
};

struct UpdateTarget {
  /// It has a gradient.
  Tensor parameter;
  /// Of the shard's elements.
  Tensors moments;
};

/// The same elements of a parameter, its gradient and its moments, each as a flat tensor.
struct UpdatePiece {
  size_t target;
  /// In the parameter.
  int64_t first;
  Tensor weight, grad;
  Tensors moments;
  /// If set, `grad` is instead the whole of a gradient that is held by these rows.
  const std::vector<int64_t>* rows;
};

/// Calls `update` with all the pieces, or under offloading with one at a time. There,
/// `spends_gradients` frees each as soon as it is used, and a failure leaves no usable tensor.
void update_in_pieces(const std::vector<UpdateTarget>& targets, Shard shard, bool spends_gradients,
                      const std::function<void(std::span<const UpdatePiece>)>& update);

/// After each replica has updated its shard of some f32 parameters, gives it the others'.
void exchange_shards(const Tensors& parameters, Shard shard, DeviceSums& sums);

/// What a trainer does with an optimizer beyond its public functions.
struct OptimizerControl {
  /// Whether it is one of the library's own, and no subclass that may read gradients or moments.
  static bool is_built_in(const nn::Optimizer& optimizer);
  /// Whether its step needs every gradient as a plain tensor.
  static bool needs_dense_gradients(const nn::Optimizer& optimizer);
  static size_t moments_for_each(const nn::Optimizer& optimizer) { return optimizer.moments_; }

  static Shard shard_of(const nn::Optimizer& optimizer);
  /// Lets go of the state outside the shard, for good.
  static void keep_shard(nn::Optimizer& optimizer, int index, int count);
  static Shape moment_shape(const nn::Optimizer& optimizer, const Tensor& parameter);

  /// `step`, after which the gradients may be gone.
  static void step(nn::Optimizer& optimizer);
};

}  // namespace encore::internal
