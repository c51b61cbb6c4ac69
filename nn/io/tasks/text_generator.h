#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <encore/nn/generate/generator.h>
#include <encore/nn/io/text/tokenizer.h>
#include <encore/nn/models/load.h>

namespace encore::io {

struct GeneratedText : nn::Hypothesis {
  /// Without special tokens.
  std::string text;
};

/// Text to text with the encoder-decoder in a model folder.
class TextGenerator {
 public:
  /// Without `options`, the folder's own apply: see `nn::read_generation_options`.
  explicit TextGenerator(const std::filesystem::path& folder, nn::LoadOptions load = {},
                         const std::optional<nn::GenerationOptions>& options = {});

  /// For each prompt, its results, best first.
  std::vector<std::vector<GeneratedText>> operator()(const std::vector<std::string>& prompts) const;
  /// The same for rows from `tokenizer()`.
  std::vector<std::vector<GeneratedText>> from_tokens(std::span<const Encoding> prompts) const;

  const nn::Model& model() const { return *model_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }

 private:
  std::unique_ptr<nn::Model> model_;
  Tokenizer tokenizer_;
  nn::SequenceGenerator generator_;
};

}  // namespace encore::io
