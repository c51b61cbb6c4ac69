#include <sndfile.h>
#include <soxr.h>

#include <cmath>
#include <fstream>
#include <memory>
#include <mutex>
#include <numeric>

#include <encore/core/error.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/io/audio.h>

namespace encore::io {
namespace {

namespace fs = std::filesystem;

using SoundFile = std::unique_ptr<SNDFILE, int (*)(SNDFILE*)>;

/// The bounds keep a damaged header from multiplying a file's size without limit.
void check_rate(int64_t rate, const std::string& source) {
  if (rate < 1'000 || rate > 768'000) {
    fail(source, ": a sample rate of ", rate, " Hz is outside the supported 1000 to 768000");
  }
}

SoundFile open_sound(const fs::path& path, SF_INFO& info) {
  static std::mutex mutex;  // libsndfile keeps the reason for a failed open in a global
  const std::lock_guard lock(mutex);
  SoundFile file(sf_open(path.c_str(), SFM_READ, &info), sf_close);
  if (file) return file;
  const std::string reason = sf_strerror(nullptr);
  std::error_code ignored;
  if (!fs::is_fifo(path, ignored)) encore::internal::open_file(path);  // names the plain causes
  fail("cannot read ", path.string(), " as audio: ", reason,
       " Convert it to WAV, FLAC, Ogg or MP3, for example with ffmpeg");
}

/// Grows with what is decoded, since the header's frame count may be anything.
std::vector<float> read_mono(SNDFILE* file, int channels, const fs::path& path) {
  const int block_frames = 1 + 65'536 / channels;
  std::vector<float> block(static_cast<size_t>(block_frames) * channels);
  std::vector<float> mono;
  while (true) {
    const sf_count_t frames = sf_readf_float(file, block.data(), block_frames);
    if (sf_error(file) != SF_ERR_NO_ERROR) {
      fail(path.string(), " is damaged or cut short (", sf_strerror(file), "): copy it again");
    }
    if (frames <= 0) return mono;
    for (sf_count_t frame = 0; frame < frames; ++frame) {
      const float* first = block.data() + frame * channels;
      const double sum = std::accumulate(first, first + channels, 0.0);
      if (!std::isfinite(sum)) {
        fail(path.string(), ": sample ", mono.size(), " is not finite; export the audio again");
      }
      mono.push_back(static_cast<float>(sum / channels));
    }
  }
}

}  // namespace

std::vector<float> read_audio(const fs::path& path, int64_t sample_rate) {
  check_rate(sample_rate, "read_audio");
  SF_INFO info{};
  const SoundFile file = open_sound(path, info);
  check_rate(info.samplerate, path.string());
  std::vector<float> mono = read_mono(file.get(), info.channels, path);
  if (info.samplerate != sample_rate) mono = resample(mono, info.samplerate, sample_rate);
  if (mono.empty()) fail(path.string(), " holds no samples: record or copy it again");
  return mono;
}

std::vector<float> resample(std::span<const float> samples, int64_t from, int64_t to) {
  check_rate(from, "resample");
  check_rate(to, "resample");
  if (from == to) return {samples.begin(), samples.end()};
  std::vector<float> result((samples.size() * to + from / 2) / from);
  if (result.empty()) return result;
  static std::mutex mutex;  // soxr sets up its shared FFT tables without a lock
  const std::lock_guard lock(mutex);
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  const soxr_error_t error = soxr_oneshot(static_cast<double>(from), static_cast<double>(to), 1,
                                          samples.data(), samples.size(), nullptr, result.data(),
                                          result.size(), nullptr, nullptr, &quality, nullptr);
  if (error != nullptr) fail("resample: from ", from, " to ", to, " Hz: ", error);
  return result;
}

}  // namespace encore::io
