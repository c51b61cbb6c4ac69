#include <cstdlib>
#include <string_view>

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

}  // namespace

nn::Communicator& world() {
  static nn::Communicator& job = has_company() ? internal::join_mpi_job() : nn::single_process();
  return job;
}

}  // namespace encore::mpi
