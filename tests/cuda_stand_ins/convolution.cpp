#include <encore/tests/cuda_stand_ins/convolution.h>

namespace encore::cuda_host {

const char* Convolution::flaw() const {
  const auto &in = operands[x].sizes, &filter = operands[weight].sizes;
  std::array out{in[0], in[1], in[2], filter[0]};
  for (size_t dim = 1; dim < 3; ++dim) {
    const auto [stride, dilation, padding_before, padding_after] = axes[dim - 1];
    if (stride < 1 || dilation < 1 || padding_before < 0 || padding_after < 0) {
      return "a stride, a dilation or a padding is out of range";
    }
    const int64_t slack =
        in[dim] + padding_before + padding_after - dilation * (filter[dim] - 1) - 1;
    out[dim] = slack < 0 ? 0 : slack / stride + 1;
  }
  if (operands[x].dtype != operands[weight].dtype || operands[x].dtype != operands[y].dtype) {
    return "the operands' types differ";
  }
  if (in[3] % filter[3] != 0 || filter[0] % (in[3] / filter[3]) != 0) {
    return "the channels do not divide into groups";
  }
  return operands[y].sizes == out ? nullptr : "the output has the wrong size";
}

void Convolution::run(const std::array<void*, 3>& data) const {
  std::array<std::vector<float>, 3> values;
  for (const Operand operand : {x, weight, y}) {
    values[operand] = operand == result ? std::vector<float>(operands[operand].count())
                                        : operands[operand].read(data[operand]);
  }
  const auto [batch, rows, columns, channels] = operands[x].sizes;
  const auto [filters, row_taps, column_taps, depth] = operands[weight].sizes;
  const int64_t out_rows = operands[y].sizes[1], out_columns = operands[y].sizes[2];
  const int64_t taps = row_taps * column_taps, group_filters = filters / (channels / depth);
  const auto source = [](const Axis& axis, int64_t out, int64_t tap) {
    return out * axis.stride + tap * axis.dilation - axis.padding_before;
  };
  for (int64_t pixel = 0; pixel < batch * out_rows * out_columns; ++pixel) {
    const int64_t image = pixel / out_columns / out_rows;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t row = source(axes[0], pixel / out_columns % out_rows, tap / column_taps);
      const int64_t column = source(axes[1], pixel % out_columns, tap % column_taps);
      if (row < 0 || row >= rows || column < 0 || column >= columns) continue;
      float* inputs = &values[x][((image * rows + row) * columns + column) * channels];
      for (int64_t filter = 0; filter < filters; ++filter) {
        float* in = inputs + filter / group_filters * depth;
        float* weights = &values[weight][(filter * taps + tap) * depth];
        float& out = values[y][pixel * filters + filter];
        if (result == y) {
          float sum = 0;
          for (int64_t c = 0; c < depth; ++c) sum += in[c] * weights[c];
          out += sum;
        } else {
          float* to = result == x ? in : weights;
          const float* from = result == x ? weights : in;
          for (int64_t c = 0; c < depth; ++c) to[c] += out * from[c];
        }
      }
    }
  }
  operands[result].write(data[result], values[result]);
}

}  // namespace encore::cuda_host
