#include <encore/core/error.h>
#include <encore/core/internal/backend.h>
#include <encore/nn/train/communicator.h>
#include <encore/nn/train/internal/agreement.h>

namespace encore::nn {
namespace {

class SingleProcess final : public Communicator {
 public:
  int size() const override { return 1; }
  int rank() const override { return 0; }
  int local_rank() const override { return 0; }
  std::vector<std::string> gather(const std::string& part) override { return {part}; }
  void broadcast(std::span<std::byte>) override {}
  void start_sum(std::span<float>) override {}
  void finish_sums() override {}
  void abort(const std::string& reason) override { throw Error(reason); }
};

}  // namespace

Communicator& single_process() {
  static SingleProcess alone;
  return alone;
}

void together(Communicator& replicas, const std::function<void()>& work) {
  internal::agree(replicas, "at the end of a call to together", [&] {
    work();
    return "";
  });
}

Device replica_device(std::string_view name, const Communicator& replicas) {
  const bool any_gpu = name == "auto" || name == "cuda";
  if (!any_gpu || cuda_device_count() == 0) return parse_device(name);
  const int index = replicas.local_rank() % cuda_device_count();
  return name == "auto" ? internal::cuda_or_cpu(index) : cuda(index);
}

}  // namespace encore::nn
