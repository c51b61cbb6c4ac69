#include <algorithm>

#include <encore/nn/generate/generator.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/models/internal/generation_case.h>
#include <encore/ops/sequence.h>

namespace encore::internal {

TensorMap run_generation_case(const std::filesystem::path& folder, const nn::Model& model,
                              const nn::ModelInput& input) {
  const std::string file = (folder / "case.json").string();
  const Json arguments = read_json_object(file).at("generate");
  if (!arguments.is_object()) fail(file, ": generate must be an object of arguments");
  const nn::EncoderDecoder& decoder = nn::as_encoder_decoder(model);
  std::vector<std::string> overrides;
  for (const auto& [key, value] : arguments.items()) {
    if (!nn::is_generation_setting(key)) fail(file, ": generate has no argument '", key, "'");
    overrides.push_back(key + "=" + value.dump());
  }
  nn::GenerationOptions given = nn::read_generation_options(folder, overrides);
  given.seed = default_generator().state().seed;
  const nn::SequenceGenerator generate(decoder, given);
  const nn::GenerationOptions& options = generate.options();

  int64_t padding = nn::Config::parse(arguments.dump(), file)
                        .integer("pad_token_id", model.config().integer("pad_token_id", 0, 0), 0);
  if (padding == 0 && options.beams > 1 && !options.end_tokens->empty())
    padding = options.end_tokens->front();
  std::vector<std::vector<int64_t>> sequences;
  std::vector<float> scores;
  for (const std::vector<nn::Hypothesis>& results : generate(input.values, input.lengths)) {
    for (const nn::Hypothesis& result : results) {
      std::vector<int64_t>& sequence = sequences.emplace_back(1, *options.start_token);
      sequence.insert(sequence.end(), result.tokens.begin(), result.tokens.end());
      scores.push_back(static_cast<float>(result.score));
    }
  }
  TensorMap results{{"sequences", pad_rows(sequences, static_cast<double>(padding), cpu()).values}};
  if (options.beams > 1) results["sequences_scores"] = tensor(scores, cpu());
  return results;
}

}  // namespace encore::internal
