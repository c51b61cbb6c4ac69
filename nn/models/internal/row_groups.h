#pragma once

#include <cstdint>
#include <functional>

#include <encore/ops/sequence.h>

namespace encore::internal {

/// Runs a convolutional front end on groups of rows of `x` [batch, time, ...] that are about as
/// long as each other, each group cut to its longest. No row is padded by more than a sixteenth,
/// and a group of several has at most `room` positions. `frames` gives the length of a row's
/// result.
Padded run_in_groups(const Tensor& x, const Lengths& lengths, double room,
                     const std::function<Tensor(const Tensor&, const Lengths&)>& run,
                     const std::function<int64_t(int64_t)>& frames);

}  // namespace encore::internal
