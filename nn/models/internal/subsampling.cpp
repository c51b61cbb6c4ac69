#include <utility>

#include <encore/autograd/grad_mode.h>
#include <encore/autograd/policy.h>
#include <encore/nn/internal/packing.h>
#include <encore/nn/models/internal/row_groups.h>
#include <encore/nn/models/internal/subsampling.h>
#include <encore/ops/activation.h>
#include <encore/ops/internal/cast.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/join.h>
#include <encore/ops/view.h>

namespace encore::internal {

Subsampling::Subsampling(Module* parent, std::string name, const ConformerSettings& settings)
    : Module(parent, std::move(name)),
      mel_bins_(settings.mel_bins),
      in_fp32_(settings.fp32_subsampling),
      stages_(make_stages(settings)),
      projection_(this, "linear", settings.subsampling_channels * frames(mel_bins_),
                  settings.width) {}

std::vector<Subsampling::Stage> Subsampling::make_stages(const ConformerSettings& s) {
  const int64_t channels = s.subsampling_channels;
  std::vector<Stage> stages;
  int64_t index = 0;  // in PyTorch's list, where each ReLU takes a place too
  for (int64_t factor = 1; factor < s.subsampling_factor; factor *= 2, ++index) {
    Stage& stage = stages.emplace_back();
    const auto add = [&](int64_t in, int64_t taps, int64_t stride, int64_t groups) {
      stage.push_back(std::make_unique<nn::Conv2d>(
          &layers_, to_string(index++), in, channels, taps,
          nn::ConvLayerOptions{.stride = stride, .padding = taps / 2, .groups = groups}));
    };
    const bool separable = factor > 1 && s.subsampling == "dw_striding";
    add(factor == 1 ? 1 : channels, s.subsampling_taps, s.subsampling_stride,
        separable ? channels : 1);
    if (separable) add(channels, 1, 1, 1);
  }
  return stages;
}

int64_t Subsampling::frames(int64_t feature_frames) const {
  for (const Stage& stage : stages_) feature_frames = stage[0]->output_length(feature_frames);
  return feature_frames;
}

Padded Subsampling::operator()(const Tensor& features, const Lengths& lengths) const {
  check_floating("the model's input", features);
  if (features.rank() != 3 || features.size(2) != mel_bins_ || features.size(0) == 0) {
    fail("the model's input must be features of [batch, frames, ", mel_bins_, "], got ",
         features.shape());
  }
  Lengths counts =
      checked_lengths("the model's input", lengths, features.size(0), features.size(1));
  for (size_t row = 0; row < counts.size(); ++row) {
    if (counts[row] == 0)
      fail("row ", row, " of the features has 0 frames, but the model needs at least 1");
  }

  // The first convolution's result is by far the model's largest, so the rows go in groups.
  const int64_t most_elements = grad_enabled() ? 16 << 20 : 4 << 20;
  const nn::Conv2d& first = *stages_.at(0)[0];
  const int64_t batch = features.size(0);
  const int64_t each =
      first.output_length(features.size(1)) * first.output_length(mel_bins_) * first.weight.size(0);
  const int64_t rows = ceil_div(batch, ceil_div(batch, std::max<int64_t>(most_elements / each, 1)));
  if (Packing::is_worthwhile(counts, features.size(1))) {
    return run_in_groups(
        features, counts, static_cast<double>(rows * features.size(1)),
        [&](const Tensor& x, const Lengths& own) { return subsample(x, own); },
        [&](int64_t count) { return frames(count); });
  }
  Tensors parts;
  for (int64_t begin = 0; begin < batch; begin += rows) {
    const int64_t end = std::min(begin + rows, batch);
    parts.push_back(subsample(rows < batch ? slice(features, 0, begin, end) : features,
                              {counts.begin() + begin, counts.begin() + end}));
  }
  for (int64_t& count : counts) count = frames(count);
  return {parts.size() == 1 ? parts[0] : concat(parts), counts};
}

Tensor Subsampling::subsample(const Tensor& features, Lengths counts) const {
  const LayerScope front_end;
  // An island, and not merely autocast off: features that arrive in half are cast up.
  const Autocast precision(in_fp32_ ? island_if_autocast() : autocast_dtype());
  const Tensor& weight = projection_.weight;
  Tensor x = (autocast_dtype() ? features : features.to(weight.dtype())).to(weight.device());
  x = unsqueeze(mask_by_length(x, counts), 3);
  for (const Stage& stage : stages_) {
    for (const auto& conv : stage) x = (*conv)(x);
    for (int64_t& count : counts) count = stage[0]->output_length(count);
    x = relu(mask_by_length(x, counts));
  }
  return projection_(flatten(transpose(x, 2, 3), 2));  // channel by channel
}

}  // namespace encore::internal
