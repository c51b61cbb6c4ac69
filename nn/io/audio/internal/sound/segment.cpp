#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include <encore/core/error.h>
#include <encore/nn/io/audio/internal/sound/decoder.h>

namespace encore::io::detail {
namespace {

class SegmentDecoder final : public SoundDecoder {
 public:
  SegmentDecoder(std::unique_ptr<SoundDecoder> whole, AudioClip clip, bool must_fit)
      : whole_(std::move(whole)), clip_(std::move(clip)), must_fit_(must_fit) {
    sample_rate = whole_->sample_rate;
    channels = whole_->channels;
    start_ = frames_in(clip_.offset);
    if (clip_.duration) end_ = start_ + frames_in(*clip_.duration);
    if (start_ > 0 && whole_->seek(start_)) at_ = start_;
  }

  int64_t read(std::span<float> samples) override {
    while (at_ < start_ && !has_file_ended_) read_until(start_, samples);
    if (at_ < end_) {
      const int64_t frames = read_until(end_, samples);
      if (has_file_ended_ && at_ <= start_ && start_ > 0) fail(clip_.file.string(), overrun());
      return frames;
    }
    if (at_ == end_ && clip_.rounding > 0) read_remainder(samples);
    const int64_t count = std::min(std::ssize(remainder_), std::ssize(samples));
    std::copy_n(remainder_.begin(), count, samples.begin());
    remainder_.erase(remainder_.begin(), remainder_.begin() + count);
    return count / channels;
  }

  bool seek(int64_t /*frame*/) override { return false; }

  std::string shortfall() const override {
    if (!has_file_ended_) return {};
    if (std::string damage = whole_->shortfall(); !damage.empty()) return damage;
    const int64_t tolerance = frames_in(clip_.rounding + length_tolerance);
    return must_fit_ && clip_.duration && at_ + tolerance < end_ ? overrun() : "";
  }

 private:
  int64_t frames_in(double seconds) const {
    if (!(seconds >= 0))
      fail(clip_.file.string(), ": a segment's times must be at least 0, not ", seconds);
    return std::llround(std::min(seconds, 1e9) * static_cast<double>(sample_rate));
  }

  /// Reads one block, which goes no further than that frame.
  int64_t read_until(int64_t frame, std::span<float> samples) {
    const int64_t most = std::min(frame - at_, std::ssize(samples) / channels);
    const int64_t frames = has_file_ended_ ? 0 : whole_->read(samples.first(most * channels));
    has_file_ended_ = frames == 0;
    at_ += frames;
    return frames;
  }

  /// Keeps what follows the segment, if it is no more than rounding would leave out.
  void read_remainder(std::span<float> scratch) {
    const int64_t too_far = end_ + frames_in(clip_.rounding) + 1;
    while (at_ < too_far && !has_file_ended_) {
      const int64_t frames = read_until(too_far, scratch);
      remainder_.insert(remainder_.end(), scratch.begin(), scratch.begin() + frames * channels);
    }
    if (!has_file_ended_) remainder_.clear();
  }

  std::string overrun() const {
    const auto seconds = [&](int64_t frame) {
      return std::round(1e3 * static_cast<double>(frame) / static_cast<double>(sample_rate)) / 1e3;
    };
    return message(" ends at ", seconds(at_), " s, but its segment runs from ", seconds(start_),
                   clip_.duration ? message(" to ", seconds(end_)) : "",
                   " s: give times in seconds, or if each file is already its segment, read whole ",
                   R"(files with `columns["offset"] = ""`)");
  }

  std::unique_ptr<SoundDecoder> whole_;
  AudioClip clip_;
  bool must_fit_, has_file_ended_ = false;
  /// In frames of the file.
  int64_t start_ = 0, end_ = INT64_MAX, at_ = 0;
  std::vector<float> remainder_;
};

}  // namespace

std::unique_ptr<SoundDecoder> segment_of(std::unique_ptr<SoundDecoder> whole, const AudioClip& clip,
                                         bool must_fit) {
  if (clip.offset == 0 && !clip.duration) return whole;
  return std::make_unique<SegmentDecoder>(std::move(whole), clip, must_fit);
}

}  // namespace encore::io::detail
