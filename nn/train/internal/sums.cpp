#include <algorithm>
#include <deque>
#include <set>

#include <encore/nn/train/internal/agreement.h>
#include <encore/nn/train/internal/packet.h>
#include <encore/nn/train/internal/sums.h>

namespace encore::internal {
namespace {

class HostSums final : public DeviceSums {
 public:
  HostSums(nn::Communicator& replicas, Device device) : replicas_(replicas), device_(device) {}

  void start(const View& values) override {
    if (device_ == meta()) return;
    std::span host(static_cast<float*>(values.data), values.shape.numel());
    if (device_ != cpu()) {
      host = copies_.emplace_back(Copy{values.data, std::vector<float>(host.size())}).host;
      backend_of(device_).download(host.data(), values.data,
                                   static_cast<int64_t>(host.size_bytes()));
    }
    replicas_.start_sum(host);
  }

  void finish() override {
    replicas_.finish_sums();
    for (const Copy& copy : copies_) {
      backend_of(device_).upload(copy.place, copy.host.data(),
                                 std::ssize(copy.host) * int64_t{sizeof(float)});
    }
    copies_.clear();
  }

 private:
  struct Copy {
    void* place;
    std::vector<float> host;
  };

  nn::Communicator& replicas_;
  Device device_;
  std::deque<Copy> copies_;
};

/// Empty if NCCL can serve.
std::string obstacle_to_nccl(nn::Communicator& replicas, Device device) {
  std::string id;
  std::string obstacle;
  try {
    if (device.kind() == Device::Kind::cuda) id = nccl_device_id(backend_of(device));
  } catch (const Error& error) {
    obstacle = error.what();
  }
  std::set<std::string> ids;
  for (const std::string& part :
       agree(replicas, "connecting", [&] { return pack(id, obstacle); })) {
    unpack(part, id, obstacle);
    if (!obstacle.empty()) return obstacle;
    if (id.empty()) return "not every replica is on a GPU";
    if (!ids.insert(id).second) return "some replicas share a GPU; start one replica for each";
  }
  return "";
}

}  // namespace

std::unique_ptr<DeviceSums> connect_sums(nn::Communicator& replicas, Device device) {
  if (const std::string obstacle = obstacle_to_nccl(replicas, device); !obstacle.empty()) {
    if (device.kind() == Device::Kind::cuda && replicas.rank() == 0)
      warn("gradients are summed on the host, which is slower than NCCL: " + obstacle);
    return std::make_unique<HostSums>(replicas, device);
  }
  const std::string group = agree(replicas, "making an NCCL group",
                                  [&] { return replicas.rank() == 0 ? new_nccl_group() : ""; })[0];
  std::unique_ptr<DeviceSums> sums;
  or_abort(replicas, [&] {
    sums = join_nccl_group(backend_of(device), group, replicas.rank(), replicas.size());
  });
  return sums;
}

}  // namespace encore::internal
