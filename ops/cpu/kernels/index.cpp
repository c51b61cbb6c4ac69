#include <cstring>

#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

const int64_t* indices_of(const IndexArgs& args, int64_t outer, int64_t pick) {
  return data_if<int64_t>(args.index, outer * args.index.strides[0] + pick * args.index.strides[1]);
}

}  // namespace

void CpuBackend::gather(const IndexArgs& args) {
  const int64_t n = args.table.shape[1];
  const int64_t picks = args.picked.shape[1];
  const int64_t inner = args.picked.shape[2];
  const int64_t size = size_of(args.table.dtype);
  const int64_t step = args.index.strides[2];
  const int64_t run = step == 0 ? inner : 1;  // elements that share an index
  for_ranges(args.picked.shape[0] * picks, inner, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t* indices = indices_of(args, row / picks, row % picks);
      for (int64_t i = 0; i < inner; i += run) {
        char* target = static_cast<char*>(args.picked.data) + (row * inner + i) * size;
        if (indices[i * step] < 0) {
          std::memset(target, 0, run * size);
          continue;
        }
        const int64_t from = (row / picks * n + indices[i * step]) * inner + i;
        const char* source = static_cast<const char*>(args.table.data) + from * size;
        // With a constant size, it is one instruction.
        run* size == 4 ? std::memcpy(target, source, 4) : std::memcpy(target, source, run * size);
      }
    }
  });
}

// A task owns a strip of columns, so no two add to the same element.
void CpuBackend::scatter_add(const IndexArgs& args) {
  constexpr int64_t width = 256;
  const int64_t n = args.table.shape[1];
  const int64_t picks = args.picked.shape[1];
  const int64_t inner = args.picked.shape[2];
  const int64_t strips = ceil_div(inner, width);
  const int64_t cost = picks * std::min(inner, width);
  with_compute_type(args.table.dtype, [&]<class T>(T) {
    for_ranges(args.picked.shape[0] * strips, cost, [&](int64_t begin, int64_t end) {
      T buffer[width];
      for (int64_t item = begin; item < end; ++item) {
        const int64_t outer = item / strips;
        const int64_t first = item % strips * width;
        const int64_t count = std::min(width, inner - first);
        T* table = data_if<T>(args.table, outer * n * inner + first);
        for (int64_t pick = 0; pick < picks; ++pick) {
          const int64_t* indices = indices_of(args, outer, pick);
          const T* values =
              read_line(args.picked, (outer * picks + pick) * inner + first, count, 1, buffer);
          if (args.index.strides[2] == 0 && !args.overwrites) {
            add_to(count, table + *indices * inner, values);
            continue;
          }
          for (int64_t i = 0; i < count; ++i) {
            T& target = table[indices[(first + i) * args.index.strides[2]] * inner + i];
            target = args.overwrites ? values[i] : formulas::plus(target, values[i]);
          }
        }
      }
    });
  });
}

}  // namespace encore::internal::cpu_kernels
