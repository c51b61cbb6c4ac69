#pragma once

#include <filesystem>
#include <memory>

#include <encore/nn/io/audio/internal/speech_files.h>
#include <encore/nn/io/nemo/internal/nemo_archive.h>
#include <encore/nn/io/nemo/internal/nemo_config.h>
#include <encore/nn/io/text/internal/ctc_decoders.h>
#include <encore/nn/models/load.h>

namespace encore::internal {
class AdapterFolder;
}

namespace encore::io::detail {

/// Whether a path is to be read as a `.nemo` file. It need not exist.
bool is_nemo(const std::filesystem::path& path);

/// An unpacked `.nemo` file, which gives the three parts of a speech model.
class NemoFile {
 public:
  explicit NemoFile(const std::filesystem::path& path);

  LogMel log_mel() const;
  std::unique_ptr<nn::Model> model(const nn::LoadOptions& options,
                                   const internal::AdapterFolder* adapter = nullptr) const;
  std::shared_ptr<const CtcDecoder> decoder() const;

  nn::Config model_config() const { return config_.model(); }
  /// The processor and the tokenizer, as a Parakeet folder has them.
  Files as_files() const;

 private:
  NemoArchive archive_;
  NemoConfig config_;
};

}  // namespace encore::io::detail
