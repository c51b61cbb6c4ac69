#include <algorithm>

#include <encore/autograd/internal/gradient.h>
#include <encore/core/error.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/offload/pieces.h>
#include <encore/core/internal/offload/plan.h>
#include <encore/core/offload.h>
#include <encore/nn/train/internal/update.h>

namespace encore::internal {
namespace {

using Update = std::function<void(std::span<const UpdatePiece>)>;

std::vector<UpdatePiece> cut(const std::vector<UpdateTarget>& targets, Shard shard) {
  std::vector<UpdatePiece> pieces;
  for (size_t target = 0; target < targets.size(); ++target) {
    const Tensor& parameter = targets[target].parameter;
    const Gradient& gradient = gradient_of(parameter);
    const int64_t first = shard.first(parameter.numel()), count = shard.size(parameter.numel());
    const int64_t size = piece_size(parameter);
    const auto own = [&](const Tensor& x) {
      return pieces_of(strided(x, {count}, {1}, first), size);
    };

    const Tensors weights = own(parameter);
    const Tensors grads =
        gradient.rows ? Tensors(weights.size(), gradient.values) : own(gradient.values);
    const size_t begin = pieces.size();
    for (size_t i = 0; i < weights.size(); ++i) {
      pieces.push_back({target,
                        first + static_cast<int64_t>(i) * size,
                        weights[i],
                        grads[i],
                        {},
                        gradient.rows.get()});
    }
    for (const Tensor& moment : targets[target].moments) {
      size_t next = begin;
      for (const Tensor& part : pieces_of(moment, size)) pieces[next++].moments.push_back(part);
    }
  }
  return pieces;
}

void update_one_by_one(const std::vector<UpdateTarget>& targets, std::vector<UpdatePiece> pieces,
                       Device device, bool spends_gradients, const Update& update) {
  wish_for(device, {});
  Plan plan(device);
  for (const UpdatePiece& piece : pieces) {
    plan.add(piece.grad);
    plan.add(piece.weight);
    for (const Tensor& moment : piece.moments) plan.add(moment);
    plan.end_stage();
  }

  for (size_t i = 0; i < pieces.size(); ++i) {
    UpdatePiece& piece = pieces[i];
    Gradient& gradient = gradient_of(targets[piece.target].parameter);
    {
      const View grad = flat_view(piece.grad, gradient.factor ? Access::spend : Access::read);
      if (gradient.factor) backend_of(piece.grad).scale({{&grad, 1}, *gradient.factor});
      update({&piece, 1});
    }
    plan.pass_stage();
    for (const Tensor& moment : piece.moments) set_aside(moment);
    piece.grad = {};
    const bool is_last = i + 1 == pieces.size() || pieces[i + 1].target != piece.target;
    if (is_last && spends_gradients) gradient = {};
  }
}

}  // namespace

void update_in_pieces(const std::vector<UpdateTarget>& targets, Shard shard, bool spends_gradients,
                      const Update& update) {
  std::optional<Device> offloading;
  for (const UpdateTarget& target : targets) {
    const Device device = target.parameter.device();
    if (is_offloading(device)) offloading = device;
    Gradient& gradient = gradient_of(target.parameter);
    if (!spends_gradients || gradient.rows || !is_offloading(device)) gradient.apply_factor();
  }
  if (!offloading) return update(cut(targets, shard));

  try {
    update_one_by_one(targets, cut(targets, shard), *offloading, spends_gradients, update);
  } catch (const std::exception& error) {
    spoil_offloaded(*offloading, message("an update stopped halfway (", error.what(), ")"));
    throw;
  }
}

// Adding minus zero changes no float, not even plus zero. So a sum does what a gather would.
void exchange_shards(const Tensors& parameters, Shard shard, DeviceSums& sums) {
  for (const Tensor& parameter : parameters) {
    int64_t own = shard.first(parameter.numel());  // from the start of the piece
    for (const Tensor& piece : pieces_of(parameter, piece_size(parameter))) {
      const int64_t size = piece.numel(), begin = std::clamp<int64_t>(own, 0, size);
      const int64_t end = std::clamp<int64_t>(own + shard.size(parameter.numel()), 0, size);
      const View values = flat_view(piece, Access::write);
      fill(strided(piece, {begin}, {1}), -0.0);
      fill(strided(piece, {size - end}, {1}, end), -0.0);
      sums.start(values);
      if (values.lease) sums.finish();
      own -= size;
    }
  }
  sums.finish();
}

}  // namespace encore::internal
