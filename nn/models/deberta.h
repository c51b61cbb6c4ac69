#pragma once

#include <memory>

#include <encore/nn/models/text_tasks.h>

// DeBERTa (He et al., 2021), with transformers' config keys and weight names. A `model_type` of
// `deberta` is the first version, and `deberta-v2` the second and third.

namespace encore::nn {

/// The bare encoder.
class DebertaModel : public Model {
 public:
  DebertaModel(Module* parent, std::string name, const Config& config);
  explicit DebertaModel(const Config& config) : DebertaModel(nullptr, "", config) {}
  ~DebertaModel() override;

  ModelOutput operator()(const ModelInput& input) const override;
  ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const override;
  int64_t shortest_input() const override { return 1; }
  Head head() const override { return Head::none; }

  int64_t width() const;
  /// [vocabulary, embedding size].
  const Parameter& word_embeddings() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

using DebertaTask = TextTask<DebertaModel>;
using DebertaForSequenceClassification = TextForSequenceClassification<DebertaModel>;
using DebertaForTokenClassification = TextForTokenClassification<DebertaModel>;
using DebertaForQuestionAnswering = TextForQuestionAnswering<DebertaModel>;
using DebertaForMaskedLM = TextForMaskedLM<DebertaModel>;

}  // namespace encore::nn
