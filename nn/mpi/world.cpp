#include <cstdlib>
#include <string_view>

#include <encore/core/error.h>
#include <encore/nn/mpi/internal/job.h>
#include <encore/nn/mpi/world.h>

namespace encore::mpi {
namespace {

/// By what Open MPI's launcher, MPICH's, and Slurm's through PMIx leave in the environment.
bool has_company() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const char* size = std::getenv(name)) return std::string_view(size) != "1";
  }
  return std::getenv("PMIX_RANK") != nullptr;
}

nn::Communicator& join() {
  // That launcher does not say how many it started. MPI itself sets the variable, so ask first.
  const bool may_be_alone = std::getenv("PMIX_RANK") != nullptr;
  nn::Communicator& job = internal::join_mpi_job();
  if (job.size() == 1 && !may_be_alone) {
    fail("a launcher started several processes, but the MPI library sees only this one: the two ",
         "are from different MPIs, so use the mpirun of the one that encore was built with");
  }
  return job;
}

}  // namespace

nn::Communicator& world() {
  static nn::Communicator& job = has_company() ? join() : nn::single_process();
  return job;
}

}  // namespace encore::mpi
