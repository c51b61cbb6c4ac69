#pragma once

#include <cstdint>
#include <functional>

#include <encore/core/tensor.h>

// A cache of tensors that depend only on weights, such as DeBERTa's projections of its position
// table. They are in the ledger like any others. Each goes as soon as one of its weights is written
// or freed, or an allocation would otherwise fail or make a budget drop a value.

namespace encore::internal {

class Storage;

/// What `make` returns, from the cache if it was last called with these `weights` and this `key`,
/// which together must determine its bits. Undefined weights are passed over. Nothing is cached
/// under offloading, or for a weight in a user's memory, where a write may go unseen.
Tensor derived_from(const Tensors& weights, int64_t key, const std::function<Tensor()>& make);

/// A user may write through a loan at any time, so nothing is cached from a storage that is on one.
void begin_loan(const Storage& storage);
void end_loan(const Storage& storage);

void forget_derived_from(const Storage& weight);
/// Forgets the newest on a device, so that a pass over many layers keeps those of its first. False
/// if there was none.
bool forget_one_derived(Device device);

inline void forget_all_derived(Device device) {
  while (forget_one_derived(device)) {
  }
}

}  // namespace encore::internal
