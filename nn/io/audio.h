#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

namespace encore::io {

/// Reads WAV, FLAC, Ogg, MP3 or anything else that libsndfile knows, as mono at `sample_rate`.
/// Channels are averaged, and full scale is 1. A file without samples is an error.
std::vector<float> read_audio(const std::filesystem::path& path, int64_t sample_rate);

/// Band-limited resampling without delay. The result has `samples.size() * to / from` samples,
/// rounded. Rates are in Hz, from 1,000 to 768,000.
std::vector<float> resample(std::span<const float> samples, int64_t from, int64_t to);

}  // namespace encore::io
