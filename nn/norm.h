#pragma once

#include <encore/nn/hookable.h>

namespace encore::nn {

class LayerNorm : public Hookable {
 public:
  LayerNorm(Module* parent, std::string name, int64_t channels, double epsilon = 1e-5);
  explicit LayerNorm(int64_t channels, double epsilon = 1e-5)
      : LayerNorm(nullptr, "", channels, epsilon) {}

  Tensor operator()(const Tensor& x) const;

  Parameter weight, bias;

 private:
  double epsilon_;
};

class RmsNorm : public Hookable {
 public:
  RmsNorm(Module* parent, std::string name, int64_t channels, double epsilon = 1e-6);
  explicit RmsNorm(int64_t channels, double epsilon = 1e-6)
      : RmsNorm(nullptr, "", channels, epsilon) {}

  Tensor operator()(const Tensor& x) const;

  Parameter weight;

 private:
  double epsilon_;
};

/// Over [batch, time, channels].
class GroupNorm : public Hookable {
 public:
  GroupNorm(Module* parent, std::string name, int64_t groups, int64_t channels,
            double epsilon = 1e-5);
  GroupNorm(int64_t groups, int64_t channels, double epsilon = 1e-5)
      : GroupNorm(nullptr, "", groups, channels, epsilon) {}

  Tensor operator()(const Tensor& x, const Lengths& lengths = {}) const;

  Parameter weight, bias;

 private:
  int64_t groups_;
  double epsilon_;
};

}  // namespace encore::nn
