#include <algorithm>
#include <cmath>

#include <encore/autograd/grad_mode.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/nn/generate/cache.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/decoding.h>
#include <encore/ops/view.h>

namespace encore::nn {

using namespace internal;

namespace {

constexpr std::string_view name = "KeyValueCache";

void check_input(const Tensor& x, int64_t heads) {
  check_floating(name, x);
  if (grad_enabled() && x.requires_grad())
    fail(name, ": no gradient passes through a cache; use it under NoGrad");
  if (x.size(-1) % heads != 0 || x.size(-1) / heads > max_head_size) {
    fail(name, ": a width of ", x.size(-1), " is not ", heads, " heads of at most ", max_head_size);
  }
}

/// `x` is [rows, heads, size].
void check_fits(const Tensor& x, const Tensor& cache) {
  if (x.device() != cache.device() || x.size(2) != cache.size(3)) {
    fail(name, ": heads of ", x.size(2), " on ", x.device(), " do not fit the cached ones, of ",
         cache.size(3), " on ", cache.device());
  }
}

Tensor attend(const Tensor& q, const CacheView& cache, const CachedAttentionOptions& options) {
  check_fits(q, cache.keys);
  const Shape scores{q.size(1), cache.slots.size(1)};
  if (options.bias.defined() &&
      (options.bias.shape() != scores || options.bias.device() != q.device())) {
    fail(name, ": the bias is ", options.bias.shape(), " on ", options.bias.device(),
         ", but must be [heads, keys]: ", scores, " on ", q.device());
  }
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(q.size(2))));
  return flatten(cached_attention(q, cache, options.bias, scale), 1);
}

}  // namespace

KeyValueCache::KeyValueCache(int64_t layers, int64_t heads, const DecoderLimits& limits)
    : heads_(heads), limits_(limits) {
  if (layers < 0 || heads < 1) fail(name, ": cannot have ", layers, " layers of ", heads, " heads");
  layers_.resize(layers);
}

KeyValueCache::Layer& KeyValueCache::layer_at(int64_t index) {
  if (index < 0 || index >= std::ssize(layers_))
    fail(name, ": there is no layer ", index, " among ", layers_.size());
  return layers_[index];
}

Tensor KeyValueCache::by_head(const Tensor& x) const {
  if (position_ < 0) fail(name, ": call advance at the start of each step");
  if (x.rank() != 2 || x.size(0) != std::ssize(inputs_))
    fail(name, ": expected [", inputs_.size(), " rows, width], got shape ", x.shape());
  check_input(x, heads_);
  return reshape(x, {x.size(0), heads_, x.size(1) / heads_});
}

void KeyValueCache::set_memory(int64_t layer, const Tensor& k, const Tensor& v,
                               const Lengths& lengths) {
  check_rank(name, k, 3, "keys of [batch, time, width]");
  if (v.shape() != k.shape() || v.device() != k.device())
    fail(name, ": the keys are ", k.shape(), " and the values ", v.shape(), ", on ", v.device());
  const auto heads_first = [&](const Tensor& x) {
    check_input(x, heads_);
    const Tensor heads = reshape(x, {x.size(0), x.size(1), heads_, x.size(2) / heads_});
    return copy_as(transpose(heads, 1, 2), k.dtype());
  };
  Layer& kept = layer_at(layer);
  kept.memory_lengths = checked_lengths(name, lengths, k.size(0), k.size(1));
  kept.memory_keys = heads_first(k);
  kept.memory_values = heads_first(v);
}

void KeyValueCache::advance(const DecoderStep& step) {
  const int64_t rows = std::ssize(step.inputs);
  const int64_t past = step.position;
  if (past != position_ + 1) fail(name, ": step ", past, " cannot follow step ", position_);
  if (past >= limits_.steps || rows > limits_.rows) {
    fail(name, ": step ", past, " of ", rows, " rows does not fit a cache for ", limits_.steps,
         " steps of ", limits_.rows);
  }
  std::vector<int64_t> slots(rows * (past + 1));
  for (int64_t row = 0; row < rows; ++row) {
    slots[row * (past + 1) + past] = row;
    if (past == 0) continue;
    const int64_t parent = row < std::ssize(step.parents) ? step.parents[row] : -1;
    if (parent < 0 || parent >= std::ssize(inputs_))
      fail(name, ": row ", row, " has no parent among the ", inputs_.size(), " of the last step");
    std::copy_n(&slots_[parent * past], past, &slots[row * (past + 1)]);
  }
  slots_ = std::move(slots);
  inputs_ = step.inputs;
  position_ = past;
  device_slots_ = device_inputs_ = Tensor();
}

Tensor KeyValueCache::attend_to_self(int64_t layer, const Tensor& q, const Tensor& k,
                                     const Tensor& v, const CachedAttentionOptions& options) {
  Layer& kept = layer_at(layer);
  const Tensor query = by_head(q);
  const auto append = [&](Tensor& cache, const Tensor& x) {
    if (!cache.defined())
      cache = empty({limits_.rows, heads_, limits_.steps, query.size(2)}, q.dtype(), q.device());
    check_fits(x, cache);
    const Shape& strides = cache.strides();
    map_into(strided(cache, x.shape(), {strides[0], strides[1], 1}, position_ * strides[2]),
             Formula::copy, {x});
  };
  append(kept.keys, by_head(k));
  append(kept.values, by_head(v));
  if (!device_slots_.defined() || device_slots_.device() != q.device())
    device_slots_ = tensor(slots_, {query.size(0), position_ + 1}, q.device());
  return attend(query, {kept.keys, kept.values, device_slots_}, options);
}

Tensor KeyValueCache::attend_to_memory(int64_t layer, const Tensor& q,
                                       const CachedAttentionOptions& options) {
  const Layer& kept = layer_at(layer);
  if (!kept.memory_keys.defined()) fail(name, ": call set_memory for layer ", layer, " first");
  const Tensor query = by_head(q);
  Lengths lengths;
  for (const int64_t input : inputs_) {
    if (input < 0 || input >= kept.memory_keys.size(0))
      fail(name, ": there is no input ", input, " among ", kept.memory_keys.size(0));
    lengths.push_back(kept.memory_lengths[input]);
  }
  if (!device_inputs_.defined() || device_inputs_.device() != q.device() ||
      lengths != row_lengths_) {
    device_lengths_ = tensor(lengths, q.device());
    device_inputs_ = tensor(inputs_, q.device());
    row_lengths_ = std::move(lengths);
  }
  const Tensor slots = strided(device_inputs_, {query.size(0), kept.memory_keys.size(2)}, {1, 0});
  return attend(query, {kept.memory_keys, kept.memory_values, slots, device_lengths_}, options);
}

}  // namespace encore::nn
