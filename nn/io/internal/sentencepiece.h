#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace encore::io::detail {

/// The decoding half of a SentencePiece model. libsentencepiece is not used, because its packages
/// export a private copy of protobuf, which crashes any program that also links the real one.
class SentencePiece {
 public:
  /// `model` is the file's bytes, and `source` names it in errors.
  SentencePiece(const std::string& model, const std::string& source);

  const std::vector<std::string>& pieces() const { return pieces_; }
  /// Each id must index `pieces()`.
  std::string decode(std::span<const int64_t> ids) const;

 private:
  /// Numbered as in the file.
  enum class Kind { normal = 1, unknown = 2, control = 3, byte = 6 };

  void parse(const std::string& model, const std::string& source);

  std::vector<std::string> pieces_;
  std::vector<Kind> kinds_;
  std::string unknown_text_ = " \u2047 ";
  bool adds_first_space_ = true, removes_extra_spaces_ = true;
};

}  // namespace encore::io::detail
