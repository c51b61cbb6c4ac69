#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace encore::io::detail {

/// One kind of `CtcVocabulary`.
class CtcDecoder {
 public:
  virtual ~CtcDecoder() = default;
  virtual int64_t size() const = 0;
  /// NeMo's blank is its last token.
  virtual int64_t blank_id() const { return size() - 1; }
  virtual std::string decode(std::span<const int64_t> frame_ids) const = 0;
};

std::shared_ptr<const CtcDecoder> wav2vec2_decoder(const std::filesystem::path& folder);
std::shared_ptr<const CtcDecoder> parakeet_decoder(const std::filesystem::path& folder);

/// NeMo's two kinds, whose blank follows the last token. `model` is a SentencePiece file's bytes.
std::shared_ptr<const CtcDecoder> sentencepiece_decoder(const std::string& model,
                                                        const std::string& source);
std::shared_ptr<const CtcDecoder> label_decoder(const std::vector<std::string>& labels);

/// Merges repeats, then drops blanks.
inline std::vector<int64_t> collapse(std::span<const int64_t> frame_ids, int64_t blank) {
  std::vector<int64_t> ids;
  int64_t previous = blank;
  for (const int64_t id : frame_ids) {
    if (id != previous && id != blank) ids.push_back(id);
    previous = id;
  }
  return ids;
}

}  // namespace encore::io::detail
