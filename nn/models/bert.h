#pragma once

#include <memory>

#include <encore/nn/models/text_tasks.h>

// BERT (Devlin et al., 2019) and its relatives, with transformers' config keys and weight names.
// The config's `model_type` is `bert`, `roberta`, `xlm-roberta` or `distilbert`.

namespace encore::nn {

/// The bare encoder.
class BertModel : public Model {
 public:
  /// Without a parent, it also has the pooler that gives `ModelOutput::pooler_output`, unless it is
  /// a DistilBERT or the config's `add_pooling_layer` is false.
  BertModel(Module* parent, std::string name, const Config& config);
  explicit BertModel(const Config& config) : BertModel(nullptr, "", config) {}
  ~BertModel() override;

  ModelOutput operator()(const ModelInput& input) const override;
  ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const override;
  int64_t shortest_input() const override { return 1; }
  Head head() const override { return Head::none; }

  int64_t width() const;
  /// [vocabulary, width].
  const Parameter& word_embeddings() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

using BertForSequenceClassification = TextForSequenceClassification<BertModel>;
using BertForTokenClassification = TextForTokenClassification<BertModel>;
using BertForQuestionAnswering = TextForQuestionAnswering<BertModel>;
using BertForMaskedLM = TextForMaskedLM<BertModel>;

}  // namespace encore::nn
