#pragma once

// The library `encore::mpi`.

#include <encore/nn/train/communicator.h>

namespace encore::mpi {

/// The replicas that `mpirun` started. In a process that it did not start, `nn::single_process()`,
/// and MPI is left alone. In a build without MPI, being one of several replicas is an error.
///
/// The first call joins the job, and divides `thread_count()` among the replicas that share cores:
/// call `set_thread_count` after it. The process leaves the job when it exits. If the others still
/// need it then, the job ends with a message.
nn::Communicator& world();

}  // namespace encore::mpi
