#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <unordered_map>

namespace encore::io {

/// Turns a CTC model's choices into text, as transformers' `Wav2Vec2CTCTokenizer` does.
class CtcVocabulary {
 public:
  /// Reads `vocab.json` and, where present, `tokenizer_config.json`, `special_tokens_map.json` and
  /// `added_tokens.json`.
  explicit CtcVocabulary(const std::filesystem::path& model_folder);

  /// The number of tokens, added ones included. A model may have fewer outputs.
  int64_t size() const { return std::ssize(tokens_); }

  /// Takes the best id of each frame of one clip; merges repeats, then drops blanks. An id outside
  /// the vocabulary is the unknown token.
  std::string decode(std::span<const int64_t> frame_ids) const;

 private:
  std::unordered_map<int64_t, std::string> tokens_;
  std::string blank_, unknown_, word_delimiter_, space_;
  bool lower_case_, clean_up_spaces_;
};

}  // namespace encore::io
