#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace encore::io {
namespace detail {
class CtcDecoder;
class NemoFile;
}  // namespace detail

/// Turns a CTC model's choices into text, as transformers' `Wav2Vec2CTCTokenizer` or
/// `ParakeetTokenizer` does, or NeMo's greedy decoding.
class CtcVocabulary {
 public:
  /// Reads Wav2Vec2's `vocab.json` or Parakeet's `tokenizer.json`, with the settings beside it, or
  /// a `.nemo` file's SentencePiece model or labels.
  explicit CtcVocabulary(const std::filesystem::path& folder_or_nemo);

  /// The number of tokens, the blank and added ones included. A model may have fewer outputs.
  int64_t size() const;
  /// The id that `decode` drops: the pad token's.
  int64_t blank() const;

  /// Takes the best id of each frame of one clip; merges repeats, then drops blanks. An id outside
  /// the vocabulary is Wav2Vec2's unknown token, nothing for Parakeet, and an error for NeMo.
  std::string decode(std::span<const int64_t> frame_ids) const;

 private:
  friend class Transcriber;
  explicit CtcVocabulary(const detail::NemoFile& file);

  std::shared_ptr<const detail::CtcDecoder> decoder_;
};

}  // namespace encore::io
