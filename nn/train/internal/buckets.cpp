#include <encore/core/internal/map.h>
#include <encore/core/internal/offload/pieces.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/core/offload.h>
#include <encore/nn/train/internal/agreement.h>
#include <encore/nn/train/internal/buckets.h>

namespace encore::internal {

Buckets::Buckets(nn::Communicator& replicas, DeviceSums& sums, const Tensors& parameters,
                 int64_t bytes)
    : replicas_(replicas), sums_(sums), members_(parameters.size()), used_(parameters.size()) {
  constexpr int64_t alignment = 4;  // in elements, for a GPU's wide loads
  const auto room = [&](size_t i) { return round_up(parameters[i].numel(), alignment); };
  // Backward tends to reach the last parameters first.
  for (size_t end = parameters.size(); end > 0;) {
    size_t begin = end;
    int64_t count = 0;
    while (begin > 0 && (count == 0 || count * int64_t{sizeof(float)} < bytes))
      count += room(--begin);
    const Tensor values = idle_zeros({count}, DType::f32, parameters[begin].device());
    int64_t offset = 0;
    for (size_t i = begin; i < end; offset += room(i++)) {
      const Shape& shape = parameters[i].shape();
      members_[i] = {parameters[i], strided(values, shape, dense_strides(shape), offset),
                     buckets_.size()};
    }
    buckets_.push_back({values, static_cast<int64_t>(end - begin)});
    end = begin;
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    hooks_.push_back(add_grad_hook(parameters[i], [this, i](const Tensor&) { on_gradient(i); }));
  }
}

Buckets::~Buckets() {
  for (const HookHandle& hook : hooks_) hook.remove();
  for (const Member& member : members_) member.parameter.set_grad({});
}

void Buckets::clear() {
  early_factor_.reset();
  arriving_.reset();
  used_.assign(used_.size(), 0);
  for (Bucket& bucket : buckets_) {
    bucket.complete = 0;
    bucket.values.fill(0);
  }
  for (const Member& member : members_) member.parameter.set_grad(member.grad);
}

void Buckets::on_gradient(size_t member) {
  used_[member] = 1;
  // A bucket that may move is summed and waited for in one go, which would stall backward.
  if (!early_factor_ || is_offloading(members_[member].parameter.device())) return;
  if (arriving_) ++buckets_[members_[*arriving_].bucket].complete;
  arriving_ = member;
  while (sent_ < buckets_.size() && buckets_[sent_].complete == buckets_[sent_].members) {
    send_next(*early_factor_);
  }
  if (members_[member].bucket < sent_) {
    fail("a parameter got a gradient after its sum over the replicas had begun: a gradient hook ",
         "cannot run a backward pass of its own in data parallel training");
  }
}

void Buckets::send_next(double factor) {
  const Tensor& values = buckets_[sent_++].values;
  or_abort(replicas_, [&] {
    if (values.numel() == 0) return;
    const View view = flat_view(values, Access::write);
    if (factor != 1) map_into(values, Formula::multiply, {values, factor});
    sums_.start(view);
    if (view.lease) sums_.finish();
  });
}

void Buckets::finish(double factor) {
  early_factor_.reset();
  while (sent_ < buckets_.size()) send_next(factor);
  or_abort(replicas_, [&] { sums_.finish(); });
  sent_ = 0;
}

}  // namespace encore::internal
