#pragma once

#include <encore/nn/train/communicator.h>

namespace encore::internal {

/// Starts MPI, unless the program has. It is called once.
nn::Communicator& join_mpi_job();

}  // namespace encore::internal
