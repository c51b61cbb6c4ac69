#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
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
  /// Only tokens that the model has an output for are used. `outputs` is how many it has; by
  /// default, the `vocab_size` of the folder's config.
  explicit TranscriptEncoder(const std::filesystem::path& folder,
                             std::optional<int64_t> outputs = {});

  /// A word that the vocabulary can spell is taken as it is written. Any other is changed to the
  /// vocabulary's case, if it has only one, and to its way of composing accents.
  EncodedTranscript operator()(std::string_view text) const;

 private:
  struct Tables;
  std::shared_ptr<const Tables> tables_;
};

}  // namespace encore::io
