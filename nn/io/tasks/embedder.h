#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <encore/nn/io/text/tokenizer.h>
#include <encore/nn/models/load.h>

namespace encore::io {
namespace detail {
struct SentenceModules;
}

struct EmbedOptions {
  /// The most tokens in a row. By default, what the folder says.
  std::optional<int64_t> max_length{};
  /// The most rows to run at once.
  int64_t batch = 32;
  /// What to put before each text: one of the folder's prompts by its name, or a text. By default,
  /// the folder's default prompt, if it has one.
  std::optional<std::string> prompt_name{}, prompt{};
  /// Whether the first text that is truncated gives a warning.
  bool warn = true;
};

/// A vector for each text, as sentence-transformers makes it: with the pooling, normalising, length
/// limit and prompts that the folder describes. A folder without `modules.json` gives the mean over
/// the tokens, with a warning.
class Embedder {
 public:
  explicit Embedder(const std::filesystem::path& folder, nn::LoadOptions load = {},
                    const EmbedOptions& options = {});

  /// The row that the model sees for a text: with the prompt, and truncated.
  Encoding prepare(std::string_view text) const;

  /// The rows' vectors, in their order. Rows of like length run together, and each gets what it
  /// would get alone.
  std::vector<std::vector<float>> from_tokens(std::span<const Encoding> rows) const;
  std::vector<std::vector<float>> operator()(const std::vector<std::string>& texts) const;

  const nn::Model& model() const { return *model_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  int64_t max_length() const { return max_length_; }

 private:
  Tensor pooled(const nn::ModelOutput& output) const;

  std::shared_ptr<const detail::SentenceModules> modules_;
  Tokenizer tokenizer_;
  EmbedOptions options_;
  std::string prompt_;
  std::unique_ptr<nn::Model> model_;
  int64_t max_length_ = 0;
  /// The tokens at the start of a row that pooling leaves out.
  int64_t skipped_ = 0;
};

}  // namespace encore::io
