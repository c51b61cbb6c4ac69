#include <algorithm>
#include <unordered_set>

#include <encore/autograd/internal/gradient.h>
#include <encore/core/error.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/core/memory.h>
#include <encore/core/offload.h>
#include <encore/nn/models/model.h>
#include <encore/nn/train/internal/room.h>
#include <encore/nn/train/internal/update.h>

namespace encore::internal {

std::string lack_of_room(const nn::Module& model, const nn::Optimizer& optimizer,
                         bool dense_gradients) {
  const Device device = model.parameters().at(0).device();
  const std::optional<int64_t> limit = memory_limit(device);
  if (!limit || is_offloading(device)) return "";

  int64_t weights = 0, state = 0, gradients = 0, largest_table = 0;
  std::unordered_set<const void*> seen;
  for (const nn::NamedTensor& entry : model.state())
    weights += seen.insert(&data_of(entry.tensor)).second ? entry.tensor.bytes() : 0;
  for (const Tensor& parameter : optimizer.parameters()) {
    if (!parameter.requires_grad()) continue;
    state += static_cast<int64_t>(OptimizerControl::moments_for_each(optimizer)) *
             byte_count(OptimizerControl::moment_shape(optimizer, parameter),
                        compute_type(parameter.dtype()));
    if (dense_gradients || !is_tall(parameter.shape())) {
      gradients += parameter.bytes();
    } else {
      largest_table = std::max(largest_table, parameter.bytes());
    }
  }
  // An output layer over the vocabulary gives every row a gradient.
  if (const auto* published = dynamic_cast<const nn::Model*>(&model)) {
    if (published->head() == nn::Head::generation || published->head() == nn::Head::masked_lm)
      gradients += largest_table;
  }

  const int64_t needed = weights + state + gradients;
  if (needed <= *limit) return "";
  return message("out of memory on ", device, ": the limit is ", *limit, " bytes, and ",
                 weights + state > *limit ? "the weights and the optimizer's state"
                                          : "the weights, the optimizer's state and the gradients",
                 " alone do not fit: training needs ", needed, " before any row (", weights,
                 " of weights, ", state, " of state and ", gradients,
                 " of gradients); use `offload`, freeze some layers, or allow more memory");
}

}  // namespace encore::internal
