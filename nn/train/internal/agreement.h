#pragma once

#include <functional>
#include <string>
#include <vector>

#include <encore/core/tensor.h>
#include <encore/nn/train/communicator.h>

namespace encore::internal {

/// `nn::together` for work that has a result, and gives every replica's. It is an error on all of
/// them if they have not come for the same `purpose`, which reads as in "replica 1 is saving".
std::vector<std::string> agree(nn::Communicator& replicas, const std::string& purpose,
                               const std::function<std::string()>& work = {});

/// Gives dense tensors the first replica's values, in place and through bounded host memory.
void broadcast(nn::Communicator& replicas, const Tensors& tensors);

/// Runs calls that the other replicas are waiting in. There is no way to tell them of a failure
/// there, so one ends the job.
void or_abort(nn::Communicator& replicas, const std::function<void()>& calls);

}  // namespace encore::internal
