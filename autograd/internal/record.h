#pragma once

#include <memory>

#include <encore/autograd/internal/node.h>

namespace encore::internal {

/// Puts an op that has just run on the tape, if it belongs there, and decides what it pins.
void record(std::unique_ptr<const Op> op, int64_t flops, Label label, const Tensors& inputs,
            Tensors& outputs);

/// Makes sure that `value`, the input behind `edge`, can be had in backward: it is left to the
/// region or policy that will rebuild it, or else pinned.
void secure(Edge& edge, const Tensor& value);

}  // namespace encore::internal
