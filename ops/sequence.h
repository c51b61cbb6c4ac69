#pragma once

#include <cstdint>
#include <vector>

#include <encore/core/tensor.h>

// Batches of rows of different lengths, laid out as [batch, time, ...]. Lengths stay on the host.

namespace encore {

struct Padded {
  Tensor values;
  Lengths lengths;
};

/// Stacks rows of [length, ...], each padded at its end to the longest, or to `least_time`.
Padded pad_rows(const Tensors& rows, double value = 0, int64_t least_time = 0);

/// The same from memory: audio samples, or token ids.
template <Element T>
Padded pad_rows(const std::vector<std::vector<T>>& rows, double value = 0,
                Device device = default_device()) {
  Tensors host;
  host.reserve(rows.size());
  for (const std::vector<T>& row : rows) host.push_back(tensor(row, cpu()));
  Padded padded = pad_rows(host, value);
  padded.values = padded.values.to(device);
  return padded;
}

/// [batch, time] bools, true before each row's length.
Tensor length_mask(const Lengths& lengths, int64_t time, Device device = default_device());
/// The lengths behind a [batch, time] mask such as transformers' `attention_mask`. Each row must be
/// ones and then zeros.
Lengths mask_lengths(const Tensor& mask);

/// `x` with `value` in place of its padding.
Tensor mask_by_length(const Tensor& x, const Lengths& lengths, double value = 0);
/// The mean over time, without the padding. A row of length zero gives zeros.
Tensor mean_by_length(const Tensor& x, const Lengths& lengths);

}  // namespace encore
