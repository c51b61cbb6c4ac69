#pragma once

#include <cstdio>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include <encore/nn/weights/internal/weight_files.h>

namespace encore::io::detail {

/// The members of a `.nemo` file: a tar archive, perhaps gzipped. No member's name is ever used as
/// a path, and links and folders are passed over.
class NemoArchive {
 public:
  explicit NemoArchive(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  /// A member as messages name it.
  std::string source(const std::string& member) const { return name_ + ": " + member; }
  /// The bytes of a `.yaml` or `.model` member.
  const std::string& read(const std::string& member) const;
  /// They can be read while the archive lives.
  internal::StoredTensors weights() const;

 private:
  std::string name_;
  std::map<std::string, std::string> small_members_;
  /// A temporary file without a name, so that even a killed process leaves nothing behind.
  std::shared_ptr<std::FILE> checkpoint_;
};

}  // namespace encore::io::detail
