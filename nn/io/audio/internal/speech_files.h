#pragma once

#include <string>
#include <vector>

#include <encore/nn/io/audio/log_mel.h>
#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/io/internal/settings.h>
#include <encore/nn/io/text/internal/sentencepiece.h>

/// Writes a speech model's processor and tokenizer files as transformers reads them.
namespace encore::io::detail {

/// The ids are the blank, three special tokens and the word delimiter, and then the letters.
Files wav2vec2_letter_files(const std::vector<std::string>& letters);
constexpr int64_t wav2vec2_special_tokens = 5;
Files wav2vec2_processor_files(bool uses_attention_mask);

/// In both, the blank follows the last token.
Files parakeet_letter_files(const std::vector<std::string>& letters);
Files parakeet_piece_files(const SentencePiece& model);

/// What `ParakeetFeatureExtractor` has no key for goes under `encore_log_mel`, with a warning.
Files parakeet_processor_files(const LogMel& log_mel);
void read_further_log_mel(const Settings& settings, LogMelOptions& options);

}  // namespace encore::io::detail
