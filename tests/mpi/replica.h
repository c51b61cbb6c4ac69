#pragma once

#include <encore/nn/mpi/world.h>
#include <encore/tests/nn/toy_training.h>

#if defined(ENCORE_CUDA_HOST) && __has_include(<nccl.h>)
#define ENCORE_NCCL_STAND_IN
#include <encore/core/internal/device_sums.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/tests/cuda_stand_ins/runtime.h>
#endif

namespace encore::test {

/// The job, noting what is asked of it.
struct Replica : nn::Communicator {
  nn::Communicator& world = mpi::world();
  const DefaultDevice device{nn::replica_device(default_device() == cpu() ? "cpu" : "cuda", world)};
  const Warnings warnings;
  int64_t host_sums = 0;

  int size() const override { return world.size(); }
  int rank() const override { return world.rank(); }
  int local_rank() const override { return world.local_rank(); }
  std::vector<std::string> gather(const std::string& part) override { return world.gather(part); }
  void broadcast(std::span<std::byte> bytes) override { world.broadcast(bytes); }
  void start_sum(std::span<float> values) override {
    ++host_sums;
    world.start_sum(values);
  }
  void finish_sums() override { world.finish_sums(); }
  void abort(const std::string& reason) override { world.abort(reason); }

  int64_t sums() const {
#ifdef ENCORE_NCCL_STAND_IN
    return host_sums + cuda_host::nccl_sums();
#else
    return host_sums;
#endif
  }

  /// With several buckets, though the model is small.
  nn::TrainerOptions options(int64_t steps, int64_t batch) {
    nn::TrainerOptions made = toy_options(steps, batch);
    made.replicas = this;
    made.reduction_bytes = 200;
    return made;
  }

  void check_all_alike(const nn::Module& model) {
    std::string own;
    for (const double value : all_weights(model)) own += message(value, " ");
    for (const std::string& other : gather(own)) CHECK(other == own);
  }
};

}  // namespace encore::test
