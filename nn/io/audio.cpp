#include <sndfile.h>
#include <soxr.h>

#include <cmath>
#include <fstream>
#include <memory>
#include <mutex>
#include <numeric>
#include <utility>

#include <encore/core/error.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/io/audio.h>

namespace encore::io {
namespace {

namespace fs = std::filesystem;

using SoundFile = std::unique_ptr<SNDFILE, int (*)(SNDFILE*)>;

/// The bounds keep a damaged header from multiplying a file's size without limit.
int64_t checked_rate(int64_t rate, const std::string& source) {
  if (rate < 1'000 || rate > 768'000) {
    fail(source, ": a sample rate of ", rate, " Hz is outside the supported 1000 to 768000");
  }
  return rate;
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

std::mutex& soxr_mutex() {
  static std::mutex mutex;  // soxr sets up its shared FFT tables without a lock
  return mutex;
}

class Resampler {
 public:
  Resampler(int64_t from, int64_t to) : from_(from), to_(to) {
    if (from == to) return;
    const std::lock_guard lock(soxr_mutex());
    const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
    soxr_error_t error = nullptr;
    soxr_.reset(soxr_create(static_cast<double>(from), static_cast<double>(to), 1, &error, nullptr,
                            &quality, nullptr));
    check(error);
  }

  /// Appends what is ready to `out`. No samples mean the end.
  void add(std::span<const float> samples, std::vector<float>& out) {
    if (!soxr_) return void(out.insert(out.end(), samples.begin(), samples.end()));
    taken_ += std::ssize(samples);
    const size_t start = out.size();
    out.resize(start + (taken_ * to_ + from_ / 2) / from_ - given_);
    size_t made = 0;
    const std::lock_guard lock(soxr_mutex());
    check(soxr_process(soxr_.get(), samples.empty() ? nullptr : samples.data(), samples.size(),
                       nullptr, out.data() + start, out.size() - start, &made));
    if (!samples.empty()) out.resize(start + made);
    given_ += static_cast<int64_t>(out.size() - start);
  }

 private:
  void check(soxr_error_t error) const {
    if (error != nullptr) fail("resample: from ", from_, " to ", to_, " Hz: ", error);
  }

  int64_t from_, to_, taken_ = 0, given_ = 0;
  std::unique_ptr<soxr, void (*)(soxr_t)> soxr_{nullptr, soxr_delete};
};

}  // namespace

/// It never asks for the header's frame count, which may be anything.
struct AudioReader::Stream {
  Stream(fs::path name, int64_t sample_rate)
      : path(std::move(name)),
        file(open_sound(path, info)),
        resampler(checked_rate(info.samplerate, path.string()),
                  checked_rate(sample_rate, "read_audio")) {}

  void decode_block() {
    const int block_frames = 1 + 65'536 / info.channels;
    std::vector<float> block(static_cast<size_t>(block_frames) * info.channels);
    const sf_count_t frames =
        std::max<sf_count_t>(sf_readf_float(file.get(), block.data(), block_frames), 0);
    if (sf_error(file.get()) != SF_ERR_NO_ERROR) {
      fail(path.string(), " is damaged or cut short (", sf_strerror(file.get()),
           "): copy it again");
    }
    for (sf_count_t frame = 0; frame < frames; ++frame, ++decoded) {
      const float* first = block.data() + frame * info.channels;
      const double sum = std::accumulate(first, first + info.channels, 0.0);
      if (!std::isfinite(sum))
        fail(path.string(), ": sample ", decoded, " is not finite; export the audio again");
      block[frame] = static_cast<float>(sum / info.channels);
    }
    resampler.add(std::span(block).first(frames), ready);
    has_ended = frames == 0;
    has_samples = has_samples || !ready.empty();
    if (has_ended && !has_samples)
      fail(path.string(), " holds no samples: record or copy it again");
  }

  fs::path path;
  SF_INFO info{};
  SoundFile file;
  Resampler resampler;
  std::vector<float> ready;
  int64_t decoded = 0;
  bool has_ended = false, has_samples = false;
};

AudioReader::AudioReader(const fs::path& path, int64_t sample_rate)
    : stream_(std::make_unique<Stream>(path, sample_rate)) {}
AudioReader::~AudioReader() = default;

std::vector<float> AudioReader::read(int64_t count) {
  if (count < 0) fail("cannot read ", count, " samples");
  std::vector<float>& ready = stream_->ready;
  while (std::ssize(ready) < count && !stream_->has_ended) stream_->decode_block();
  if (std::ssize(ready) <= count) return std::exchange(ready, {});
  std::vector<float> part(ready.begin(), ready.begin() + count);
  ready.erase(ready.begin(), ready.begin() + count);
  return part;
}

std::vector<float> read_audio(const fs::path& path, int64_t sample_rate) {
  return AudioReader(path, sample_rate).read(INT64_MAX);
}

std::vector<float> resample(std::span<const float> samples, int64_t from, int64_t to) {
  Resampler resampler(checked_rate(from, "resample"), checked_rate(to, "resample"));
  std::vector<float> result;
  if (!samples.empty()) resampler.add(samples, result);
  resampler.add({}, result);
  return result;
}

}  // namespace encore::io
