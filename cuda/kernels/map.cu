// Element-wise formulas: a kernel per formula for aligned rows of floats, and one for all the rest.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/launch.cuh>

namespace encore::internal::gpu {
namespace {

/// Views of up to three dimensions, whose rows are whole packs.
struct PackedMap {
  struct Side {
    Array array;
    int64_t slab_stride, row_stride;
    /// Whether a row repeats one element.
    bool repeats;
    float constant;
  };
  Side operands[max_operands], out;
  int64_t packs, packs_per_row, rows_per_slab;
};

__device__ inline Pack load_operand(const PackedMap::Side& side, int64_t slab, int64_t row,
                                    int64_t column) {
  const int64_t start = slab * side.slab_stride + row * side.row_stride;
  if (side.array && !side.repeats) return side.array.load_pack(start + column);
  const float value = side.array ? side.array.load<float>(start) : side.constant;
  return {{value, value, value, value, value, value, value, value}};
}

template <class F>
__global__ void map_packs_kernel(const PackedMap map) {
  for (int64_t i = first_item(); i < map.packs; i += item_step()) {
    const int64_t line = i < map.packs_per_row ? 0 : i / map.packs_per_row;
    const int64_t column = (i - line * map.packs_per_row) * pack_size;
    const int64_t slab = line < map.rows_per_slab ? 0 : line / map.rows_per_slab;
    const int64_t row = line - slab * map.rows_per_slab;
    Pack in[max_operands]{};
    ENCORE_UNROLL
    for (int k = 0; k < F::operands; ++k) in[k] = load_operand(map.operands[k], slab, row, column);
    Pack out;
    ENCORE_UNROLL
    for (int j = 0; j < pack_size; ++j) {
      out.values[j] = F::apply(in[0].values[j], in[1].values[j], in[2].values[j], in[3].values[j]);
    }
    map.out.array.set_pack(slab * map.out.slab_stride + row * map.out.row_stride + column, out);
  }
}

template <class T>
struct StridedMap {
  struct Side {
    Array array;
    int64_t strides[Shape::max_rank];
    T constant;
  };
  Formula formula;
  Side operands[max_operands], out;
  int rank;
  int64_t sizes[Shape::max_rank];
  /// The elements to write, in row-major order.
  int64_t begin, end;
};

template <class F, class T>
__device__ T apply_if_served(const T (&in)[max_operands]) {
  if constexpr (F::serves_integers || !std::is_integral_v<T>) {
    return F::apply(in[0], in[1], in[2], in[3]);
  } else {
    return 0;  // `map` has refused it
  }
}

template <class T>
__device__ T apply_formula(Formula formula, const T (&in)[max_operands]) {
  switch (formula) {
#define ENCORE_ROW(name, operands, numbers, expression) \
  case Formula::name:                                   \
    return apply_if_served<formulas::name##_formula>(in);
    ENCORE_FORMULAS(ENCORE_ROW)
#undef ENCORE_ROW
  }
  return 0;
}

template <class T>
__global__ void map_strided_kernel(const __grid_constant__ StridedMap<T> map) {
  for (int64_t i = map.begin + first_item(); i < map.end; i += item_step()) {
    int64_t offsets[max_operands]{};
    int64_t out_offset = 0;
    int64_t rest = i;
    for (int dim = map.rank - 1; dim >= 0; --dim) {
      const int64_t outer = dim == 0 ? 0 : rest / map.sizes[dim];
      const int64_t position = rest - outer * map.sizes[dim];
      rest = outer;
      ENCORE_UNROLL
      for (int k = 0; k < max_operands; ++k) offsets[k] += position * map.operands[k].strides[dim];
      out_offset += position * map.out.strides[dim];
    }
    T in[max_operands];
    ENCORE_UNROLL
    for (int k = 0; k < max_operands; ++k) {
      const Array& array = map.operands[k].array;
      in[k] = array ? array.load<T>(offsets[k]) : map.operands[k].constant;
    }
    map.out.array.store(out_offset, apply_formula(map.formula, in));
  }
}

bool fits_packs(const View& view) {
  if (!view || view.strides[-1] == 0) return true;
  return view.strides[-1] == 1 && Array(view).holds_packs() &&
         std::all_of(view.strides.begin(), view.strides.end() - 1,
                     [](int64_t stride) { return stride % pack_size == 0; });
}

bool fits_packs(const MapArgs& args) {
  const Shape& shape = args.out.shape;
  const bool whole_rows = shape.rank() == 1 || (shape.rank() <= 3 && shape[-1] % pack_size == 0);
  return whole_rows && shape[-1] >= pack_size && args.compute == DType::f32 &&
         args.out.strides[-1] == 1 && fits_packs(args.out) &&
         std::all_of(args.operands.begin(), args.operands.end(),
                     [](const MapArgs::Operand& operand) { return fits_packs(operand.view); });
}

/// Returns how many elements it has dealt with: all but the end of a single row.
int64_t map_packs(Context& context, const MapArgs& args) {
  const auto side = [](const View& view, double constant) {
    const int rank = view.strides.rank();
    return PackedMap::Side{view, rank == 3 ? view.strides[0] : 0, rank >= 2 ? view.strides[-2] : 0,
                           view && view.strides[-1] == 0, static_cast<float>(constant)};
  };
  const Shape& shape = args.out.shape;
  PackedMap map{{},
                side(args.out, 0),
                shape.numel() / pack_size,
                shape[-1] / pack_size,
                shape.rank() >= 2 ? shape[-2] : 1};
  for (int k = 0; k < max_operands; ++k) {
    map.operands[k] = side(args.operands[k].view, args.operands[k].constant);
  }
  visit_formula(args.formula, [&](auto formula) {
    launch(context, "map", map_packs_kernel<decltype(formula)>, thread_per_item(map.packs), map);
  });
  return map.packs * pack_size;
}

template <class T>
void map_strided(Context& context, const MapArgs& args, int64_t begin) {
  const auto side = [](const View& view, double constant) {
    typename StridedMap<T>::Side result{view, {}, convert<T>(constant)};
    std::copy(view.strides.begin(), view.strides.end(), result.strides);
    return result;
  };
  const Shape& shape = args.out.shape;
  StridedMap<T> map{args.formula, {}, side(args.out, 0), shape.rank(), {}, begin, shape.numel()};
  std::copy(shape.begin(), shape.end(), map.sizes);
  for (int k = 0; k < max_operands; ++k) {
    map.operands[k] = side(args.operands[k].view, args.operands[k].constant);
  }
  launch(context, "map", map_strided_kernel<T>, thread_per_item(map.end - begin), map);
}

}  // namespace

void map(Context& context, const MapArgs& args) {
  if (args.compute == DType::f64) fail("CUDA has no f64 kernels: use f32, or the cpu device");
  if (args.compute == DType::i64) {
    visit_formula(args.formula, [](auto formula) {
      if (!decltype(formula)::serves_integers) fail("map: this formula is for floats only");
    });
    return map_strided<int64_t>(context, args, 0);
  }
  const int64_t done = fits_packs(args) ? map_packs(context, args) : 0;
  if (done < args.out.shape.numel()) map_strided<float>(context, args, done);
}

}  // namespace encore::internal::gpu
