#include <encore/tests/cuda_host/convolution.h>

namespace encore::cuda_host {

const char* Convolution::flaw() const {
  const auto [batch, time, channels] = operands[x].sizes;
  const auto [filters, taps, group_channels] = operands[weight].sizes;
  if (stride < 1 || dilation < 1 || padding_before < 0 || padding_after < 0) {
    return "a stride, a dilation or a padding is out of range";
  }
  if (operands[x].dtype != operands[weight].dtype || operands[x].dtype != operands[y].dtype) {
    return "the operands' types differ";
  }
  if (channels % group_channels != 0 || filters % (channels / group_channels) != 0) {
    return "the channels do not divide into groups";
  }
  const int64_t slack = time + padding_before + padding_after - dilation * (taps - 1) - 1;
  if (slack < 0 || operands[y].sizes != std::array{batch, slack / stride + 1, filters}) {
    return "the output has the wrong size";
  }
  return nullptr;
}

void Convolution::run(const std::array<void*, 3>& data) const {
  std::array<std::vector<float>, 3> values;
  for (const Operand operand : {x, weight, y}) {
    const auto& sizes = operands[operand].sizes;
    values[operand] = operand == result ? std::vector<float>(sizes[0] * sizes[1] * sizes[2])
                                        : operands[operand].read(data[operand]);
  }
  const auto [batch, time, channels] = operands[x].sizes;
  const auto [filters, taps, width] = operands[weight].sizes;
  const int64_t out_time = operands[y].sizes[1], group_filters = filters / (channels / width);
  for (int64_t frame = 0; frame < batch * out_time; ++frame) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t t = frame % out_time * stride + tap * dilation - padding_before;
      if (t < 0 || t >= time) continue;
      float* inputs = &values[x][(frame / out_time * time + t) * channels];
      for (int64_t filter = 0; filter < filters; ++filter) {
        float* in = inputs + filter / group_filters * width;
        float* weights = &values[weight][(filter * taps + tap) * width];
        float& out = values[y][frame * filters + filter];
        if (result == y) {
          float sum = 0;
          for (int64_t c = 0; c < width; ++c) sum += in[c] * weights[c];
          out += sum;
        } else {
          float* to = result == x ? in : weights;
          const float* from = result == x ? weights : in;
          for (int64_t c = 0; c < width; ++c) to[c] += out * from[c];
        }
      }
    }
  }
  operands[result].write(data[result], values[result]);
}

}  // namespace encore::cuda_host
