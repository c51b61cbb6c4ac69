#include <array>
#include <utility>

#include <encore/autograd/policy.h>
#include <encore/core/error.h>

namespace encore {
namespace {

using Named = std::pair<std::string_view, Policy>;
constexpr std::array policies{Named{"none", Policy::none}, Named{"cheap", Policy::cheap},
                              Named{"layers", Policy::layers}, Named{"sqrt", Policy::sqrt}};

thread_local constinit Policy chosen = Policy::none;

}  // namespace

int64_t Policy::group_size(int64_t count) const {
  if (kind_ != Kind::layers && kind_ != Kind::sqrt) return 0;
  int64_t size = 1;
  while (kind_ == Kind::sqrt && size * size < count) ++size;
  return size;
}

Policy parse_policy(std::string_view name) {
  for (const auto& [known, policy] : policies) {
    if (known == name) return policy;
  }
  fail("unknown checkpoint policy '", name, "': use none, cheap, layers or sqrt");
}

std::string to_string(const Policy& policy) {
  std::string_view name;
  for (const auto& [known, candidate] : policies) name = candidate == policy ? known : name;
  return std::string(name);
}

Policy current_policy() { return chosen; }

Checkpointing::Checkpointing(Policy policy) : previous_(std::exchange(chosen, policy)) {}
Checkpointing::~Checkpointing() { chosen = previous_; }

LayerScope::LayerScope() {
  if (chosen.group_size(1) > 0) region_ = std::make_unique<CheckpointRegion>();
}

}  // namespace encore
