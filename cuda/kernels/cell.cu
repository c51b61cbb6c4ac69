// One step of a recurrent cell, with a thread for each feature of each row.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/launch.cuh>

namespace encore::internal::gpu {
namespace {

struct Step {
  Cell cell;
  int64_t rows, size;
  Array parts[cells::part_count];
  int64_t strides[cells::part_count];
};

struct Place {
  const Step& p;
  int64_t row, feature;

  ENCORE_INLINE float& element(cells::Part part, int gate) const {
    return p.parts[part].at<float>(row * p.strides[part] + gate * p.size + feature);
  }
  ENCORE_INLINE float get(cells::Part part, int gate) const { return element(part, gate); }
  ENCORE_INLINE void set(cells::Part part, int gate, float value) const {
    element(part, gate) = value;
  }
};

__global__ void cell_kernel(const __grid_constant__ Step p) {
  for (int64_t i = first_item(); i < p.rows * p.size; i += item_step())
    cells::step<float>(p.cell, Place{p, i / p.size, i % p.size});
}

}  // namespace

void cell(Context& context, const CellArgs& args) {
  Step p{args.cell, args.rows, args.size, {}, {}};
  for (int i = 0; i < cells::part_count; ++i) {
    p.parts[i] = args.parts.at(i);
    p.strides[i] = args.parts.at(i).strides[0];
  }
  launch(context, "cell", cell_kernel, thread_per_item(p.rows * p.size), p);
}

}  // namespace encore::internal::gpu
