#include <algorithm>
#include <ostream>

#include <encore/core/internal/size_overflow.h>
#include <encore/core/memory.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/models/conformer.h>
#include <encore/nn/models/deberta.h>
#include <encore/nn/models/internal/t5_settings.h>
#include <encore/nn/models/load.h>
#include <encore/nn/models/sew_d.h>
#include <encore/nn/models/t5.h>
#include <encore/nn/models/wav2vec2.h>
#include <encore/nn/weights/internal/model_folder.h>
#include <encore/nn/weights/internal/weight_source.h>

namespace encore::nn {
namespace {

/// A head of a family, and the names that `architectures` may give it.
struct Variant {
  Head head;
  std::vector<std::string> architectures;
  std::unique_ptr<Model> (*make)(const Config&);
};

struct Family {
  std::string_view model_type;
  /// The encoder's name under a head. Empty if no head is ever new.
  std::string prefix;
  /// The first is the bare encoder.
  std::vector<Variant> variants;
  std::vector<std::string> usually_frozen;
  /// What published files often lack, and is harmless to initialise.
  std::vector<std::string_view> optional_tensors;
  /// What published files often hold for nothing, and is not worth a warning.
  std::vector<std::string_view> idle_tensors{};
  /// Where only the weights can say what the model is: tidies them, and amends the config.
  Config (*fit_to_weights)(const Config&, internal::StoredTensors&) = nullptr;
};

template <class M>
std::unique_ptr<Model> make(const Config& config) {
  return std::make_unique<M>(config);
}

Family deberta(std::string_view model_type, const std::string& stem) {
  return {model_type,
          "deberta",
          {{Head::none, {stem + "Model"}, make<DebertaModel>},
           {Head::classification,
            {stem + "ForSequenceClassification"},
            make<DebertaForSequenceClassification>},
           {Head::token_classification,
            {stem + "ForTokenClassification"},
            make<DebertaForTokenClassification>},
           {Head::question_answering,
            {stem + "ForQuestionAnswering"},
            make<DebertaForQuestionAnswering>},
           {Head::masked_lm, {stem + "ForMaskedLM"}, make<DebertaForMaskedLM>}},
          {},
          {},
          {"position_ids", "position_embeddings"}};
}

std::vector<Family> families() {
  return {deberta("deberta", "Deberta"),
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
           {{Head::none, {"T5EncoderModel"}, make<T5EncoderModel>},
            {Head::generation,
             {"T5ForConditionalGeneration", "T5WithLMHeadModel"},
             make<T5ForConditionalGeneration>}},
           {},
           {},
           {"EncDecAttention.relative_attention_bias"},
           internal::fit_t5_to_weights}};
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
  const std::vector<std::string> named = config.texts("architectures");
  if (!head && named.empty()) return family.variants[0];
  for (const Variant& variant : family.variants) {
    if (head ? variant.head == *head : std::ranges::count(variant.architectures, named[0]) > 0)
      return variant;
  }
  if (head) config.reject("model_type", "that family does not have the head that was asked for");
  config.reject("architectures", "encore does not implement that head; choose another, or none");
}

/// On `meta()`, where without a limit only sizes that no memory could hold fail.
std::unique_ptr<Model> make_outline(const Config& config, const LoadOptions& options,
                                    const std::string& source) {
  constexpr const char* vast = ": the sizes in its config are beyond any memory: correct them";
  try {
    return make_model(config,
                      {.head = options.head, .device = meta(), .overrides = options.overrides});
  } catch (const internal::SizeOverflow&) {
    fail(source, vast);
  } catch (const OutOfMemory&) {
    if (memory_limit(meta())) throw;
    fail(source, vast);
  }
}

}  // namespace

std::unique_ptr<Model> make_model(const Config& config, const LoadOptions& options) {
  Config changed = config;
  for (const std::string& assignment : options.overrides) changed = changed.with(assignment);
  if (changed.has("quantization_config"))
    changed.reject("quantization_config", "quantized models are not implemented");
  const DefaultDevice there(options.device);
  std::unique_ptr<Model> model = variant_of(changed, options.head).make(changed);
  changed.check_overrides_were_read();
  return model;
}

std::unique_ptr<Model> load_model(const std::filesystem::path& folder, const LoadOptions& options) {
  internal::check_model_folder(folder);
  return internal::load_model_from(
      Config::read(folder / "config.json"),
      {folder.string(), [&] { return internal::open_weights(folder); }}, options);
}

void save_model(const Model& model, const std::filesystem::path& folder) {
  internal::Json config = internal::parse_json(model.config().to_json(), "the config");
  const Variant variant = variant_of(model.config(), model.head());
  if (!variant.architectures.empty()) config["architectures"] = {variant.architectures[0]};
  // transformers loads the weights as this type, whatever the file holds.
  const DType dtype = model.parameters().at(0).dtype();
  config.erase("torch_dtype");
  config["dtype"] = dtype == DType::bf16 ? "bfloat16" : message("float", 8 * size_of(dtype));
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("cannot make the folder ", folder.string(), ": ", error.message());
  save_weights(model, folder / "model.safetensors");
  internal::write_file(folder / "config.json",
                       [&](std::ostream& stream) { stream << config.dump(2) << "\n"; });
}

std::vector<std::string> usually_frozen(const Model& model) {
  return family_of(model.config()).usually_frozen;
}

}  // namespace encore::nn

namespace encore::internal {

std::unique_ptr<nn::Model> load_model_from(const nn::Config& config, const WeightSource& source,
                                           const nn::LoadOptions& options) {
  using namespace nn;
  std::unique_ptr<Model> model = make_outline(config, options, source.name);
  const Family family = family_of(model->config());
  StoredTensors stored = source.open();
  if (family.fit_to_weights != nullptr) {
    model = make_model(family.fit_to_weights(model->config(), stored),
                       {.head = model->head(), .device = meta()});
  }
  const auto in_head = [&](const std::string& name) {
    return model->head() != Head::none && !family.prefix.empty() &&
           !name.starts_with(family.prefix + ".");
  };
  for (const NamedTensor& entry : options.new_head ? model->state() : std::vector<NamedTensor>()) {
    if (in_head(entry.name))
      stored.erase(source.stored_name ? source.stored_name(entry.name) : entry.name);
  }
  const auto is_among = [](const std::string& name, const std::vector<std::string_view>& all) {
    return std::ranges::any_of(all, [&](auto parts) { return has_dotted_parts(name, parts); });
  };
  const auto is_idle = [&](const std::string& name) { return is_among(name, family.idle_tensors); };
  const auto may_be_missing = [&](const std::string& name) {
    if (in_head(name) && !options.allow_new_head && !options.new_head) {
      fail(source.name, " has no trained head for this task: it lacks ", name,
           "; use a model that was fine-tuned for it, or train one");
    }
    return in_head(name) || is_among(name, family.optional_tensors);
  };
  const LoadReport report =
      load_weights_from(*model, {source.name, [&] { return stored; }, source.stored_name},
                        {family.prefix, may_be_missing, options.device, is_idle});
  if (const auto fresh = std::ranges::find_if(report.missing, in_head);
      fresh != report.missing.end() && !options.new_head) {
    warn(message(source.name, " lacks ", *fresh, ", so the head is new: train it before use"));
  }
  if (options.report != nullptr) *options.report = report;
  model->eval();
  return model;
}

}  // namespace encore::internal
