#include <algorithm>
#include <ostream>

#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/models/bert.h>
#include <encore/nn/models/conformer.h>
#include <encore/nn/models/deberta.h>
#include <encore/nn/models/internal/families.h>
#include <encore/nn/models/internal/t5_settings.h>
#include <encore/nn/models/internal/text_weights.h>
#include <encore/nn/models/sew_d.h>
#include <encore/nn/models/t5.h>
#include <encore/nn/models/wav2vec2.h>

namespace encore::internal {
namespace {

using namespace nn;

template <class M>
std::unique_ptr<Model> make(const Config& config) {
  return std::make_unique<M>(config);
}

template <class Encoder>
Family text_encoder(std::string_view model_type, const char* prefix, const std::string& stem) {
  return {.model_type = model_type,
          .prefix = prefix,
          .variants = {{Head::none, {stem + "Model"}, make<Encoder>},
                       {Head::classification,
                        {stem + "ForSequenceClassification"},
                        make<TextForSequenceClassification<Encoder>>},
                       {Head::token_classification,
                        {stem + "ForTokenClassification"},
                        make<TextForTokenClassification<Encoder>>},
                       {Head::question_answering,
                        {stem + "ForQuestionAnswering"},
                        make<TextForQuestionAnswering<Encoder>>},
                       {Head::masked_lm,
                        {stem + "ForMaskedLM", stem + "ForPreTraining"},
                        make<TextForMaskedLM<Encoder>>}},
          .reads_text = true};
}

Family bert(std::string_view model_type, const char* prefix, const std::string& stem) {
  Family family = text_encoder<BertModel>(model_type, prefix, stem);
  // The heads of pretraining are in most published files.
  family.idle_tensors = {"position_ids", "token_type_ids",  "pooler",           "cls",
                         "lm_head",      "vocab_transform", "vocab_layer_norm", "vocab_projector"};
  family.fit_to_weights = fit_bert_to_weights;
  return family;
}

Family deberta(std::string_view model_type, const std::string& stem) {
  Family family = text_encoder<DebertaModel>(model_type, "deberta", stem);
  family.idle_tensors = {"position_ids", "position_embeddings", "cls", "lm_predictions",
                         "mask_predictions"};
  family.fit_to_weights = fit_deberta_to_weights;
  return family;
}

std::unique_ptr<Model> make_t5_encoder(const Config& config) {
  if (config.flag("is_decoder", false))
    config.reject("is_decoder", "the encoder attends both ways");
  return make<T5EncoderModel>(config);
}

std::vector<Family> families() {
  return {bert("bert", "bert", "Bert"),
          bert("roberta", "roberta", "Roberta"),
          bert("xlm-roberta", "roberta", "XLMRoberta"),
          bert("distilbert", "distilbert", "DistilBert"),
          deberta("deberta", "Deberta"),
          deberta("deberta-v2", "DebertaV2"),
          {"sew-d",
           "sew_d",
           {{Head::none, {"SEWDModel"}, make<SewDModel>},
            {Head::ctc, {"SEWDForCTC"}, make<SewDForCTC>},
            {Head::classification,
             {"SEWDForSequenceClassification"},
             make<SewDForSequenceClassification>}},
           {"feature_extractor"},
           {"masked_spec_embed"}},
          {"wav2vec2",
           "wav2vec2",
           {{Head::none, {"Wav2Vec2Model", "Wav2Vec2ForPreTraining"}, make<Wav2Vec2Model>},
            {Head::ctc, {"Wav2Vec2ForCTC"}, make<Wav2Vec2ForCTC>},
            {Head::classification,
             {"Wav2Vec2ForSequenceClassification"},
             make<Wav2Vec2ForSequenceClassification>}},
           {"feature_extractor"},
           {"masked_spec_embed"}},
          {"parakeet_ctc",
           "encoder",
           {{Head::none, {}, make<ConformerEncoder>},
            {Head::ctc, {"ParakeetForCTC"}, make<ConformerForCTC>}},
           {},
           {"num_batches_tracked"}},
          {"parakeet_encoder",
           "encoder",
           {{Head::none, {"ParakeetEncoder"}, make<ConformerEncoder>}},
           {},
           {"num_batches_tracked"}},
          {"t5",
           "",
           {{Head::none, {"T5EncoderModel"}, make_t5_encoder},
            {Head::generation,
             {"T5ForConditionalGeneration", "T5WithLMHeadModel"},
             make<T5ForConditionalGeneration>}},
           {},
           {},
           {"EncDecAttention.relative_attention_bias"},
           [](const Config& config, Head, StoredTensors& stored) {
             return fit_t5_to_weights(config, stored);
           },
           true}};
}

/// Any family's class will do, since transformers builds the model that `model_type` names.
std::optional<Head> head_of_class(const std::string& name) {
  for (const Family& family : families()) {
    for (const Variant& variant : family.variants) {
      if (std::ranges::count(variant.architectures, name) > 0) return variant.head;
    }
  }
  return std::nullopt;
}

const Variant* find_variant(const Family& family, const Config& config, std::optional<Head> head) {
  const std::vector<std::string> named = config.texts("architectures");
  if (!head) head = named.empty() ? Head::none : head_of_class(named[0]);
  for (const Variant& variant : family.variants) {
    if (variant.head == head) return &variant;
  }
  return nullptr;
}

}  // namespace

bool Family::in_head(Head head, const std::string& name) const {
  return head != Head::none && !prefix.empty() && !name.starts_with(prefix + ".");
}

bool is_built_in(const Config& config) {
  return std::ranges::count(families(), config.text("model_type", ""), &Family::model_type) > 0;
}

Family family_of(const Config& config) {
  std::string known;
  for (const Family& family : families()) {
    if (family.model_type == config.text("model_type", "")) return family;
    known += message(known.empty() ? "" : ", ", family.model_type);
  }
  config.reject("model_type", "the types that encore implements are " + known);
}

Variant variant_of(const Config& config, std::optional<Head> head) {
  const Family family = family_of(config);
  if (const Variant* variant = find_variant(family, config, head)) return *variant;
  if (head) config.reject("model_type", "that family does not have the head that was asked for");
  config.reject("architectures", "encore does not implement that head; choose another, or none");
}

Head named_head(const Config& config) {
  const Family family = family_of(config);
  const Variant* variant = find_variant(family, config, std::nullopt);
  return variant != nullptr ? variant->head : Head::none;
}

std::vector<std::string> architectures_of(const Config& config, Head head) {
  std::vector<std::string> names = variant_of(config, head).architectures;
  names.resize(std::min<size_t>(names.size(), 1));
  return names;
}

void write_config(const Model& model, const std::filesystem::path& file) {
  Json config = parse_json(model.config().to_json(), "the config");
  if (const auto names = architectures_of(model.config(), model.head()); !names.empty())
    config["architectures"] = names;
  // transformers loads the weights as this type, whatever the file holds.
  const DType dtype = model.parameters().at(0).dtype();
  config.erase("torch_dtype");
  config["dtype"] = dtype == DType::bf16 ? "bfloat16" : message("float", 8 * size_of(dtype));
  config.erase("transformers_weights");
  if (model.head() == Head::generation && config.contains("scale_decoder_outputs"))
    config["scale_decoder_outputs"] = T5Settings(model.config()).scales_outputs;
  write_file(file, [&](std::ostream& stream) { stream << config.dump(2) << "\n"; });
}

}  // namespace encore::internal
