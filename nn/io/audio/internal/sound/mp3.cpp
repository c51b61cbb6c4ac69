#include <mpg123.h>

#include <utility>

#include <encore/core/error.h>
#include <encore/nn/io/audio/internal/sound/decoder.h>

namespace encore::io::detail {
namespace {

class Mp3Decoder final : public SoundDecoder {
 public:
  explicit Mp3Decoder(std::string path) : path_(std::move(path)) {
    if (!handle_) throw std::bad_alloc();
    // Without a look at the file's end, a length is known only if the encoder stated it.
    mpg123_param(handle_.get(), MPG123_ADD_FLAGS,
                 MPG123_QUIET | MPG123_GAPLESS | MPG123_MONO_MIX | MPG123_FORCE_FLOAT |
                     MPG123_SKIP_ID3V2 | MPG123_NO_PEEK_END,
                 0);
    mpg123_param(handle_.get(), MPG123_RESYNC_LIMIT, -1, 0);
    if (mpg123_open(handle_.get(), path_.c_str()) != MPG123_OK) return;
    sample_rate = current_rate();
    stated_ = mpg123_length(handle_.get());
  }

  int64_t read(std::span<float> samples) override {
    size_t bytes = 0;
    while (bytes == 0 && (status_ == MPG123_OK || status_ == MPG123_NEW_FORMAT)) {
      if (status_ == MPG123_NEW_FORMAT && current_rate() != sample_rate) {
        fail(path_, " changes its sample rate part way: convert it with ffmpeg, or give its ",
             "recordings one by one");
      }
      status_ = mpg123_read(handle_.get(), reinterpret_cast<unsigned char*>(samples.data()),
                            samples.size_bytes(), &bytes);
    }
    const auto frames = static_cast<int64_t>(bytes / sizeof(float));
    frames_ += frames;
    return frames;
  }

  bool seek(int64_t frame) override {
    if (frame >= stated_) return false;
    frames_ = mpg123_seek(handle_.get(), frame, SEEK_SET);
    if (frames_ != frame) fail(path_, cut_short);
    return true;
  }

  std::string shortfall() const override {
    constexpr int64_t two_mpeg_frames = 2304;  // encoders differ in what they count
    return status_ != MPG123_DONE || frames_ + two_mpeg_frames < stated_ ? cut_short : "";
  }

 private:
  /// Zero if there is no frame.
  int64_t current_rate() const {
    long rate = 0;
    mpg123_getformat(handle_.get(), &rate, nullptr, nullptr);
    return rate;
  }

  std::string path_;
  std::unique_ptr<mpg123_handle, void (*)(mpg123_handle*)> handle_{mpg123_new(nullptr, nullptr),
                                                                   mpg123_delete};
  int status_ = MPG123_OK;
  int64_t stated_ = 0, frames_ = 0;
};

}  // namespace

std::unique_ptr<SoundDecoder> open_mp3(const std::filesystem::path& path) {
  [[maybe_unused]] static const int once = mpg123_init();  // needed before version 1.27
  auto decoder = std::make_unique<Mp3Decoder>(path.string());
  return decoder->sample_rate > 0 ? std::move(decoder) : nullptr;
}

}  // namespace encore::io::detail
