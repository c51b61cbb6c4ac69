#include <soxr.h>

#include <cmath>
#include <memory>
#include <mutex>
#include <numeric>
#include <utility>

#include <encore/core/error.h>
#include <encore/nn/io/audio/audio.h>
#include <encore/nn/io/audio/internal/sound/decoder.h>

namespace encore::io {
namespace {

/// The bounds keep a damaged header from multiplying a file's size without limit.
int64_t checked_rate(int64_t rate, const std::string& source) {
  if (rate < 1'000 || rate > 768'000) {
    fail(source, ": a sample rate of ", rate,
         " Hz is outside the supported 1000 to 768000; convert it with `ffmpeg -i FILE -ar 16000 "
         "out.flac`");
  }
  return rate;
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

struct AudioReader::Stream {
  Stream(const AudioClip& clip, int64_t sample_rate, Incomplete policy)
      : name(clip.file.string()),
        incomplete(policy),
        decoder(detail::segment_of(detail::open_sound(clip.file), clip,
                                   policy == Incomplete::warn || clip.offset > 0)),
        resampler(checked_rate(decoder->sample_rate, name),
                  checked_rate(sample_rate, "read_audio")),
        block((1 + 65'536 / decoder->channels) * decoder->channels) {}

  void decode_block() {
    const int64_t frames = decoder->read(block), channels = decoder->channels;
    for (int64_t frame = 0; frame < frames; ++frame, ++decoded) {
      const float* first = block.data() + frame * channels;
      const double sum = std::accumulate(first, first + channels, 0.0);
      if (!std::isfinite(sum))
        fail(name, ": sample ", decoded, " is not finite; export the audio again");
      block[frame] = static_cast<float>(sum / static_cast<double>(channels));
    }
    resampler.add(std::span(block).first(frames), ready);
    has_ended = frames == 0;
    has_samples = has_samples || !ready.empty();
    if (has_ended) check_end();
  }

  void check_end() const {
    if (!has_samples) fail(name, " holds no samples: record or copy it again");
    const std::string shortfall = decoder->shortfall();
    if (shortfall.empty()) return;
    if (incomplete == Incomplete::fail) fail(name, shortfall);
    warn(name + shortfall);
  }

  std::string name;
  Incomplete incomplete;
  std::unique_ptr<detail::SoundDecoder> decoder;
  Resampler resampler;
  std::vector<float> block, ready;
  int64_t decoded = 0;
  bool has_ended = false, has_samples = false;
};

AudioReader::AudioReader(const AudioClip& clip, int64_t sample_rate, Incomplete incomplete)
    : stream_(std::make_unique<Stream>(clip, sample_rate, incomplete)) {}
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

std::vector<float> read_audio(const AudioClip& clip, int64_t sample_rate) {
  return AudioReader(clip, sample_rate).read(INT64_MAX);
}

std::vector<float> resample(std::span<const float> samples, int64_t from, int64_t to) {
  Resampler resampler(checked_rate(from, "resample"), checked_rate(to, "resample"));
  std::vector<float> result;
  if (!samples.empty()) resampler.add(samples, result);
  resampler.add({}, result);
  return result;
}

}  // namespace encore::io
