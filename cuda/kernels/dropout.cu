// Dropout, with an activation or its gradient before it, and a residual sum or column sums after.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/column_sums.cuh>
#include <encore/cuda/kernels/dropout.cuh>

namespace encore::internal::gpu {
namespace {

/// A thread takes a Philox block at a time. With sums, those are its share of a task.
template <class F>
__global__ void dropout_kernel(const Dropping p, const Array at, const int64_t rows,
                               const bool is_packed, const BlockSums sums) {
  const bool has_sums{sums.totals[0]};
  const int64_t blocks = rows * sums.packs, step = has_sums ? sums.parts * sums.packs : item_step();
  for (int64_t task = blockIdx.x; task < (has_sums ? sums.tasks() : gridDim.x); task += gridDim.x) {
    const BlockSums::Share share =
        has_sums ? sums.share_of(task) : BlockSums::Share{0, first_item(), true};
    Pack own{};
    for (int64_t block = share.part * sums.packs + share.pack; share.exists && block < blocks;
         block += step) {
      const int64_t row = is_packed ? 0 : block / sums.packs;
      const int64_t column = (block - row * sums.packs) * pack_size,
                    i = row * sums.columns + column;
      const int64_t count = is_packed ? pack_size : sums.columns - column;
      Pack values = p.x.load_some(i, count, is_packed);
      const Pack second = F::operands > 1 ? at.load_some(i, count, is_packed) : Pack{};
      ENCORE_UNROLL
      for (int j = 0; j < pack_size; ++j) values[j] = F::apply(values[j], second[j], 0.0F, 0.0F);
      add_to(own, p.apply(values, block, i, count, is_packed));
    }
    if (has_sums) sums.add(share, own);
  }
}

auto* kernel_for(Formula formula) {
#define ENCORE_ROW(name)                                                         \
  if (formula == Formula::name) return dropout_kernel<formulas::name##_formula>; \
  if (formula == Formula::name##_grad) return dropout_kernel<formulas::name##_grad_formula>;
  ENCORE_DROPOUT_ACTIVATIONS(ENCORE_ROW)
#undef ENCORE_ROW
  return dropout_kernel<formulas::copy_formula>;
}

}  // namespace

bool is_packed(const DropoutArgs& args) {
  return are_packed(args.x.shape[1], {args.x, args.at, args.residual, args.out});
}

void dropout(Context& context, const DropoutArgs& args, const View& column_sums) {
  const int64_t columns = (column_sums ? column_sums : args.x).shape[-1];
  const int64_t rows = args.x.shape.numel() / columns;
  const BlockSums sums(context, rows, columns, column_sums);
  launch(context, "dropout", kernel_for(args.formula),
         column_sums ? Grid{sums.tasks(), BlockSums::threads} : thread_per_item(rows * sums.packs),
         Dropping(args), args.at, rows, is_packed(args), sums);
}

}  // namespace encore::internal::gpu
