#include <utility>

#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/io/tasks/text_generator.h>

namespace encore::io {
namespace {

std::unique_ptr<nn::Model> load_generator(const std::filesystem::path& folder,
                                          nn::LoadOptions options) {
  const detail::ModelFiles files(folder);
  const nn::Config config = files.config();
  if (config.text("model_type", "") != "t5")
    config.reject("model_type", "generating text needs an encoder-decoder, such as a T5");
  options.head = nn::Head::generation;
  return files.load(options);
}

}  // namespace

TextGenerator::TextGenerator(const std::filesystem::path& folder, nn::LoadOptions load,
                             const std::optional<nn::GenerationOptions>& options)
    : model_(load_generator(folder, std::move(load))),
      tokenizer_(folder),
      generator_(nn::as_encoder_decoder(*model_),
                 options ? *options
                         : nn::read_generation_options(
                               detail::ModelFiles(folder).with(detail::file_groups::generation))) {}

std::vector<std::vector<GeneratedText>> TextGenerator::operator()(
    const std::vector<std::string>& prompts) const {
  std::vector<Encoding> rows;
  rows.reserve(prompts.size());
  for (const std::string& prompt : prompts) rows.push_back(tokenizer_.encode(prompt));
  return from_tokens(rows);
}

std::vector<std::vector<GeneratedText>> TextGenerator::from_tokens(
    std::span<const Encoding> prompts) const {
  if (prompts.empty()) return {};
  const nn::ModelInput batch = tokenizer_.batch(prompts);
  std::vector<std::vector<GeneratedText>> results;
  for (const std::vector<nn::Hypothesis>& found : generator_(batch.values, batch.lengths)) {
    std::vector<GeneratedText>& texts = results.emplace_back();
    for (const nn::Hypothesis& each : found)
      texts.push_back({each, tokenizer_.decode(each.tokens, {.special_tokens = false})});
  }
  return results;
}

}  // namespace encore::io
