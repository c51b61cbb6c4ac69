#pragma once

#include <encore/nn/hookable.h>
#include <encore/ops/conv.h>

namespace encore::nn {

/// In two dimensions, each size holds for both.
struct ConvLayerOptions {
  int64_t stride = 1, padding = 0, dilation = 1, groups = 1;
  bool bias = true;
  /// By default both are `init::fan_in`.
  Init weight_init{}, bias_init{};
};

template <int Axes>
class Conv : public Hookable {
  static_assert(Axes == 1 || Axes == 2);

 public:
  Conv(Module* parent, std::string name, int64_t in, int64_t out, int64_t taps,
       const ConvLayerOptions& options = {});
  Conv(int64_t in, int64_t out, int64_t taps, const ConvLayerOptions& options = {})
      : Conv(nullptr, "", in, out, taps, options) {}

  Tensor operator()(const Tensor& x) const;
  int64_t output_length(int64_t length) const;

  Parameter weight, bias;

 private:
  ConvOptions options_;
};

/// Over [batch, time, channels].
using Conv1d = Conv<1>;
/// Over [batch, time, width, channels].
using Conv2d = Conv<2>;

/// In two dimensions, each size holds for both. See `ConvTransposeOptions`.
struct ConvTransposeLayerOptions {
  int64_t stride = 1, padding = 0, output_padding = 0, groups = 1;
  bool bias = true;
  int64_t dilation = 1;
};

template <int Axes>
class ConvTranspose : public Hookable {
  static_assert(Axes == 1 || Axes == 2);

 public:
  ConvTranspose(Module* parent, std::string name, int64_t in, int64_t out, int64_t taps,
                const ConvTransposeLayerOptions& options = {});
  ConvTranspose(int64_t in, int64_t out, int64_t taps,
                const ConvTransposeLayerOptions& options = {})
      : ConvTranspose(nullptr, "", in, out, taps, options) {}

  Tensor operator()(const Tensor& x) const;

  Parameter weight, bias;

 private:
  ConvTransposeOptions options_;
};

using ConvTranspose1d = ConvTranspose<1>;
using ConvTranspose2d = ConvTranspose<2>;

}  // namespace encore::nn
