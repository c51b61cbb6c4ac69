#pragma once

#include <filesystem>
#include <string>

#include <encore/nn/io/text/internal/tokens.h>

namespace encore::io::detail {

/// What `Wav2Vec2CTCTokenizer` makes of a folder's files.
struct Wav2Vec2Tokens {
  explicit Wav2Vec2Tokens(const std::filesystem::path& model_folder);

  Tokens tokens;
  std::string blank, unknown, word_delimiter;
  /// For decoding.
  std::string space;
  bool lowers_case, cleans_up_spaces;
};

}  // namespace encore::io::detail
