// Stands in for MPI in a build without it.

#include <encore/core/error.h>
#include <encore/nn/mpi/internal/job.h>

namespace encore::internal {

nn::Communicator& join_mpi_job() {
  fail("this is one of several processes, but encore was built without MPI: run it without ",
       "mpirun, or install libopenmpi-dev and build again");
}

}  // namespace encore::internal
