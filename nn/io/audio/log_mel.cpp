#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <utility>

#include <encore/nn/io/audio/log_mel.h>
#include <unsupported/Eigen/FFT>

namespace encore::io {
namespace {

using Normalize = LogMelOptions::Normalize;

constexpr int64_t largest_fft = 1 << 15, most_bins = 1 << 10;

// Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
constexpr double knee_hz = 1000, knee_mel = 15;
double log_step() { return std::log(6.4) / 27; }
double to_mel(double hz) {
  return hz < knee_hz ? hz / knee_hz * knee_mel : knee_mel + std::log(hz / knee_hz) / log_step();
}
double to_hz(double mel) {
  return mel < knee_mel ? mel / knee_mel * knee_hz
                        : knee_hz * std::exp((mel - knee_mel) * log_step());
}

/// Triangles of unit area, evenly spaced in mels.
std::vector<float> slaney_filters(const LogMelOptions& options) {
  const double first = to_mel(options.lowest_hz);
  const double step =
      (to_mel(options.highest_hz) - first) / static_cast<double>(options.mel_bins + 1);
  const double resolution =
      static_cast<double>(options.sample_rate) / static_cast<double>(options.fft_size);
  const auto corner = [&](int64_t i) { return to_hz(first + step * static_cast<double>(i)); };
  std::vector<float> filters;
  for (int64_t bin = 0; bin < options.mel_bins; ++bin) {
    const double low = corner(bin), peak = corner(bin + 1), high = corner(bin + 2);
    for (int64_t k = 0; k <= options.fft_size / 2; ++k) {
      const double hz = resolution * static_cast<double>(k);
      const double height = std::min((hz - low) / (peak - low), (high - hz) / (high - peak));
      filters.push_back(static_cast<float>(std::max(height, 0.0) * 2 / (high - low)));
    }
  }
  return filters;
}

std::vector<float> hann_window(int64_t size) {
  std::vector<float> window(size);
  for (int64_t i = 0; i < size; ++i) {
    const double sine =
        std::sin(std::numbers::pi * static_cast<double>(i) / static_cast<double>(size - 1));
    window[i] = static_cast<float>(sine * sine);
  }
  return window;
}

void check(const LogMelOptions& options, const std::string& source) {
  const auto require = [&](bool holds, const auto&... rule) {
    if (!holds) fail(source, ": ", rule...);
  };
  const auto within = [&](const char* what, int64_t value, int64_t least, int64_t most) {
    require(value >= least && value <= most, what, " must be from ", least, " to ", most, ", not ",
            value);
  };
  within("the sample rate", options.sample_rate, 1, INT32_MAX);
  within("the number of mel bins", options.mel_bins, 1, most_bins);
  within("the FFT's size", options.fft_size, 2, largest_fft);
  within("the window's size", options.window_size, 2, options.fft_size);
  within("the hop", options.hop, 1, INT32_MAX);
  require(options.lowest_hz >= 0 && options.lowest_hz < options.highest_hz &&
              std::isfinite(options.highest_hz),
          "the mel filters must span rising frequencies, not ", options.lowest_hz, " to ",
          options.highest_hz, " Hz");
  require(options.log_guard > 0, "the logarithm's guard must be positive, not ", options.log_guard);
  require(options.power > 0, "the magnitudes' power must be positive, not ", options.power);
  require(std::isfinite(options.preemphasis), "the pre-emphasis must be finite");
  const auto fits = [&](const char* what, const std::vector<float>& values, int64_t count) {
    require(values.empty() || std::ssize(values) == count, "the settings need ", count,
            " values for ", what, ", but there are ", values.size());
    require(std::ranges::all_of(values, [](float x) { return std::isfinite(x); }), what,
            " must be finite");
  };
  fits("the window", options.window, options.window_size);
  fits("the mel filters", options.filters, options.mel_bins * (options.fft_size / 2 + 1));
}

/// Normalises each column of a row-major matrix. The deviation is the unbiased one.
void normalize_columns(std::vector<double>& values, size_t columns) {
  const size_t rows = values.size() / columns;
  for (size_t column = 0; column < columns; ++column) {
    double sum = 0, squares = 0;
    for (size_t i = column; i < values.size(); i += columns) sum += values[i];
    for (size_t i = column; i < values.size(); i += columns) {
      values[i] -= sum / static_cast<double>(rows);
      squares += values[i] * values[i];
    }
    const double deviation = rows > 1 ? std::sqrt(squares / static_cast<double>(rows - 1)) : 0;
    for (size_t i = column; i < values.size(); i += columns) values[i] /= deviation + 1e-5;
  }
}

/// Fills the middle of `frame` with the emphasised, windowed samples around `centre`.
void cut_frame(const LogMelOptions& options, std::span<const float> samples, int64_t centre,
               std::vector<double>& frame) {
  const int64_t margin = (options.fft_size - options.window_size) / 2;
  for (int64_t i = 0; i < options.window_size; ++i) {
    const int64_t at = centre - options.fft_size / 2 + margin + i;
    const bool inside = at >= 0 && at < std::ssize(samples);
    const double value =
        inside ? samples[at] - (at > 0 ? options.preemphasis * samples[at - 1] : 0) : 0;
    frame[margin + i] = value * options.window[i];
  }
}

}  // namespace

LogMel::LogMel(LogMelOptions options, const std::string& source) : options_(std::move(options)) {
  if (options_.highest_hz == 0) options_.highest_hz = static_cast<double>(options_.sample_rate) / 2;
  check(options_, source);
  if (options_.window.empty()) options_.window = hann_window(options_.window_size);
  if (options_.filters.empty()) options_.filters = slaney_filters(options_);
}

int64_t LogMel::frames(int64_t samples) const {
  return std::max<int64_t>(samples - options_.fft_size % 2, 0) / options_.hop;
}

int64_t LogMel::samples_for(int64_t frames) const {
  return frames * options_.hop + options_.fft_size % 2;
}

Tensor LogMel::operator()(std::span<const float> samples, Device device) const {
  const int64_t count = frames(std::ssize(samples)), bins = options_.mel_bins;
  if (count == 0) {
    fail("log-mel features need at least ", samples_for(1), " samples, but the clip has ",
         samples.size(), ": add silence");
  }
  const int64_t width = options_.fft_size / 2 + 1;
  const Eigen::MatrixXd filters =
      Eigen::MatrixXf::Map(options_.filters.data(), width, bins).cast<double>();
  Eigen::FFT<double> fft;
  std::vector<double> frame(options_.fft_size), values(count * bins);
  std::vector<std::complex<double>> spectrum(options_.fft_size);
  Eigen::VectorXd energy(width);
  for (int64_t t = 0; t < count; ++t) {
    cut_frame(options_, samples, t * options_.hop, frame);
    fft.fwd(spectrum.data(), frame.data(), options_.fft_size);
    for (int64_t k = 0; k < width; ++k) {
      const double square = std::norm(spectrum[k]);
      energy[k] = options_.power == 2 ? square : std::pow(square, options_.power / 2);
    }
    for (int64_t bin = 0; bin < bins; ++bin) {
      const double mel = filters.col(bin).dot(energy);
      values[t * bins + bin] = std::log(options_.guard_is_floor ? std::max(mel, options_.log_guard)
                                                                : mel + options_.log_guard);
    }
  }
  if (options_.normalize != Normalize::none) {
    normalize_columns(values, options_.normalize == Normalize::per_feature ? bins : 1);
  }
  return tensor(std::vector<float>(values.begin(), values.end()), {count, bins}, device);
}

}  // namespace encore::io
