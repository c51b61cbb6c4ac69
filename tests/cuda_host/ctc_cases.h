#pragma once

#include <encore/ops/activation.h>
#include <encore/tests/cuda_host/parity.h>

namespace encore::test {

/// Forward and backward, on random labels. The last class is the blank. `dtype` is the gradient's.
inline void run_ctc(Trial& on, const Shape& shape, const Lengths& lengths, const Lengths& offsets,
                    DType dtype) {
  const int64_t batch = shape[0], blank = shape[2] - 1;
  int64_t states = 1;
  for (int64_t row = 0; row < batch; ++row)
    states = std::max(states, 2 * (offsets[row + 1] - offsets[row]) + 1);
  const std::vector<int64_t> labels = on.integers(offsets.back(), 0, blank - 1);
  const Tensor log_probs = log_softmax(tensor(on.noise(shape.numel()), shape, cpu()));
  internal::CtcArgs args{on.input(log_probs.to_vector(), shape, DType::f32),
                         on.output(shape, dtype),
                         on.output({batch}, DType::f32),
                         on.input({batch}, DType::f32),
                         on.workspace({batch, 2, states}),
                         lengths,
                         labels,
                         offsets,
                         blank};
  on->ctc(args);
  args.workspace = on.workspace({batch, shape[1] + 2, states});
  on->ctc_grad(args);
}

}  // namespace encore::test
