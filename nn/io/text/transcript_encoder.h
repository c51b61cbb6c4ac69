#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace encore::io {

struct EncodedTranscript {
  /// A row of `ModelInput::targets`.
  std::vector<int64_t> ids;
  /// The characters that the vocabulary lacks, once for each time. They are not in `ids`, since an
  /// unknown token would teach the model to write one.
  std::vector<std::string> left_out;
};

/// Turns transcripts into the targets of a CTC model, by its folder's tokenizer files.
class TranscriptEncoder {
 public:
  explicit TranscriptEncoder(const std::filesystem::path& folder);

  /// Composes accents, and if the vocabulary has letters of only one case, changes to that case.
  EncodedTranscript operator()(std::string_view text) const;

 private:
  struct Tables;
  std::shared_ptr<const Tables> tables_;
};

}  // namespace encore::io
