#include <algorithm>

#include <encore/autograd/backward.h>
#include <encore/autograd/grad_mode.h>
#include <encore/nn/models/internal/generation_case.h>
#include <encore/nn/models/internal/reference_case.h>
#include <encore/ops/autocast.h>
#include <encore/ops/join.h>
#include <encore/ops/sequence.h>
#include <encore/ops/view.h>

namespace encore::internal {
namespace {

using namespace nn;

/// transformers pads CTC labels with negative numbers or, for Parakeet, with the blank. A
/// decoder's ignored labels keep their places.
Targets targets_in(const Tensor& labels, const Model& model) {
  const Config& config = model.config();
  const bool parakeet = config.text("model_type", "") == "parakeet_ctc";
  const int64_t padding = parakeet ? config.integer("pad_token_id", 1024, 0) : -1;
  if (labels.rank() != 2) fail("the labels must be [batch, labels], got ", labels.shape());
  const std::vector<int64_t> values = labels.to_vector<int64_t>();
  Targets targets(labels.size(0));
  for (size_t i = 0; i < values.size(); ++i) {
    if (model.head() == Head::generation || (values[i] >= 0 && values[i] != padding))
      targets[i / labels.size(1)].push_back(values[i]);
  }
  return targets;
}

/// From the arguments of transformers' `forward`.
ModelInput read_input(const std::filesystem::path& file, const Model& model) {
  ModelInput input{.output_hidden_states = true, .output_attentions = true};
  Tensor mask;
  Tensors answers(2);
  for (const auto& [name, value] : load_safetensors(file, cpu())) {
    if (name == "input_values" || name == "input_features" || name == "input_ids") {
      input.values = value;
    } else if (name == "attention_mask") {
      mask = value;
    } else if (name == "token_type_ids") {
      input.token_types = value;
    } else if (name == "start_positions" || name == "end_positions") {
      answers[name == "start_positions" ? 0 : 1] = flatten(value);
    } else if (name == "mask_time_indices") {
      input.time_mask = value;
    } else if (name != "labels") {
      fail(file.string(), ": the model takes no input named '", name, "'");
    } else if (model.head() == Head::ctc || model.head() == Head::generation) {
      input.targets = targets_in(value, model);
    } else {
      input.labels = value;
    }
  }
  if (!input.values.defined())
    fail(file.string(), " has no input_values, input_features or input_ids");
  if (answers[0].defined() && answers[1].defined()) input.labels = stack(answers, 1);
  if (mask.defined()) input.lengths = mask_lengths(mask);
  return input;
}

void add_numbered(TensorMap& results, const std::string& stem, const Tensors& values) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i].defined()) results[message(stem, ".", i)] = values[i].detach();
  }
}

}  // namespace

TensorMap run_case(const std::filesystem::path& folder, const CaseOptions& options) {
  const Config settings = Config::read(folder / "case.json");
  const std::string mode = settings.text("mode", "eval");
  if (mode != "train" && mode != "eval") settings.reject("mode", "it must be train or eval");

  LoadReport report;
  const std::unique_ptr<Model> model = options.load(
      folder, {.device = options.device, .overrides = options.overrides, .report = &report});
  model->train(mode == "train");
  const auto stored_name = [&](const NamedTensor& entry) {
    const auto found = report.stored_names.find(entry.name);
    return found != report.stored_names.end() ? found->second : entry.name;
  };
  for (const NamedTensor& parameter : model->named_parameters()) {
    for (const std::string& prefix : settings.texts("freeze")) {
      if (parameter.name.starts_with(prefix) || stored_name(parameter).starts_with(prefix)) {
        parameter.tensor.set_requires_grad(false);
      }
    }
  }
  freeze_by_stored_names(*model, options.freeze, report);

  const EnableGrad recording;
  const Checkpointing policy(options.policy);
  const Autocast precision(options.autocast);
  const ModelInput input = read_input(folder / "inputs.safetensors", *model);
  if (settings.has("generate")) return run_generation_case(folder, *model, input);
  const ModelOutput output = (*model)(input);
  if (output.loss.defined() && output.loss.requires_grad()) backward(output.loss);

  TensorMap results;
  if (output.loss.defined()) results["loss"] = output.loss.detach();
  if (model->head() == Head::question_answering) {
    results["start_logits"] = select(output.logits.detach(), 2, 0);
    results["end_logits"] = select(output.logits.detach(), 2, 1);
  } else if (output.logits.defined()) {
    results["logits"] = output.logits.detach();
  } else {
    results["last_hidden_state"] = output.last_hidden_state.detach();
  }
  const std::string encoder = model->head() == Head::generation ? "encoder_" : "";
  add_numbered(results, encoder + "hidden_states", output.hidden_states);
  add_numbered(results, encoder + "attentions", output.attentions);
  add_numbered(results, "decoder_hidden_states", output.decoder_hidden_states);
  add_numbered(results, "decoder_attentions", output.decoder_attentions);
  add_numbered(results, "cross_attentions", output.cross_attentions);
  for (const NamedTensor& parameter : model->named_parameters()) {
    if (parameter.tensor.grad().defined())
      results["grad." + stored_name(parameter)] = parameter.tensor.grad();
  }
  for (const NamedTensor& entry : model->state()) {
    if (entry.is_buffer && is_floating(entry.tensor.dtype()))
      results["buffer." + stored_name(entry)] = entry.tensor;
  }
  return results;
}

}  // namespace encore::internal
