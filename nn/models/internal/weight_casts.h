#pragma once

#include <encore/nn/module.h>
#include <encore/ops/internal/cast_together.h>

namespace encore::internal {

/// For a `CastTogether` around a call of `module`: the weights and biases of its products. None
/// where autocast will not cast them, or one cast could be freed before the next is made: with grad
/// mode off, or by the policy.
Tensors weights_to_cast(const nn::Module& module);

/// The same for a whole stack, but only where the tape will keep all those casts anyway.
Tensors weights_to_keep(const nn::Module& stack);

}  // namespace encore::internal
