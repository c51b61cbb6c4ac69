#pragma once

#include <memory>

#include <encore/nn/conv.h>
#include <encore/nn/models/model.h>

// The Conformer (Gulati et al., 2020) as NeMo builds it, with the config keys and weight names of
// transformers' Parakeet. Its input is log-mel features: [batch, frames, mel bins].

namespace encore::internal {
class CtcObjective;
}

namespace encore::nn {

class ConformerEncoder : public Model {
 public:
  ConformerEncoder(Module* parent, std::string name, const Config& config);
  explicit ConformerEncoder(const Config& config) : ConformerEncoder(nullptr, "", config) {}
  ~ConformerEncoder() override;

  ModelOutput operator()(const ModelInput& input) const override;
  ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const override;
  int64_t shortest_input() const override { return 1; }
  Head head() const override { return Head::none; }

  int64_t width() const;
  int64_t frames(int64_t feature_frames) const override;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

class ConformerForCTC : public Model {
 public:
  explicit ConformerForCTC(const Config& config);
  ~ConformerForCTC() override;

  ModelOutput operator()(const ModelInput& input) const override;
  ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const override;
  int64_t shortest_input() const override { return encoder.shortest_input(); }
  int64_t frames(int64_t feature_frames) const override { return encoder.frames(feature_frames); }
  Head head() const override { return Head::ctc; }

  ConformerEncoder encoder;

 private:
  Conv1d head_;
  std::unique_ptr<internal::CtcObjective> objective_;
};

}  // namespace encore::nn
