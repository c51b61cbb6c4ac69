#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace encore::io::detail {

/// A SentencePiece model's tables, and its decoding. libsentencepiece is not used, because its
/// packages export a private copy of protobuf, which crashes any program that also links the real
/// one.
class SentencePiece {
 public:
  /// Numbered as in the file.
  enum class Kind { normal = 1, unknown = 2, control = 3, user_defined = 4, byte = 6 };

  /// `model` is the file's bytes, and `source` names it in errors.
  SentencePiece(const std::string& model, const std::string& source);

  const std::vector<std::string>& pieces() const { return pieces_; }
  const std::vector<Kind>& kinds() const { return kinds_; }
  const std::vector<float>& scores() const { return scores_; }
  /// The compiled normalization rules. Empty if there are none.
  const std::string& character_map() const { return character_map_; }
  /// Whether its scores rank merges, and are not a unigram model's.
  bool has_merges() const { return has_merges_; }
  /// Each id must index `pieces()`.
  std::string decode(std::span<const int64_t> ids) const;

 private:
  void parse(const std::string& model, const std::string& source);

  std::vector<std::string> pieces_;
  std::vector<Kind> kinds_;
  std::vector<float> scores_;
  std::string character_map_;
  std::string unknown_text_ = " \u2047 ";
  bool has_merges_ = false;
  bool adds_first_space_ = true, removes_extra_spaces_ = true;
};

}  // namespace encore::io::detail
