#pragma once

#include <mutex>

#include <encore/nn/train/trainer.h>

namespace encore::internal {

/// `Trainer::evaluate`, for a model that is already in eval mode. `turn` is as for a `Loader`.
nn::Evaluation evaluate_rows(const AnyTask& task, const nn::TrainerOptions& options,
                             nn::Communicator& replicas, Device device, uint64_t seed,
                             std::mutex& turn);

}  // namespace encore::internal
