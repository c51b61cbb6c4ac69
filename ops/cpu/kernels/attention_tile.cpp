#include <encore/ops/cpu/kernels/attention_tile.h>
#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {

template <class T>
PositionTerm<T>::PositionTerm(const AttentionArgs& args, int64_t head, const Tile& tile, Side side,
                              const Matrix& factor)
    : dtable_(side == Side::queries ? args.dposition_k : args.dposition_q),
      tile_(tile),
      side_(side),
      factor_(factor),
      size_(args.q.shape[3]),
      scale_(static_cast<T>(args.scale)),
      rows_(most_rows * size_) {
  const View& table = side == Side::queries ? args.position_k : args.position_q;
  const int64_t* row = &args.position_rows[tile.key + args.q.shape[1] - tile.query - tile.queries];
  for (int64_t d = 0; d < tile.queries + tile.keys - 1; ++d) {
    if (d == 0 || row[d] != row[d - 1]) {
      offsets_[slots_] = (row[d] * table.shape[1] + head) * size_;
      load_line(table, offsets_[slots_], size_, 1, &rows_[slots_ * size_]);
      ++slots_;
    }
    slot_at_[d] = static_cast<int32_t>(slots_ - 1);
  }
}

template <class T>
template <class Body>
void PositionTerm<T>::for_each_strip(const Body& body) const {
  const int64_t all = side_ == Side::queries ? tile_.queries : tile_.keys;
  for (int64_t line = 0; line < all; line += strip_lines) {
    const int64_t lines = std::min(strip_lines, all - line);
    const Tile part = side_ == Side::queries ? Tile{line, lines, 0, tile_.keys}
                                             : Tile{0, tile_.queries, line, lines};
    const int64_t first = *slots_from(part.query + part.queries - 1, part.key);
    const int64_t last = *slots_from(part.query, part.key + part.keys - 1);
    body(Strip{part, line, lines, first, last - first + 1});
  }
}

// A band holds a strip's products, [lines, slots]. Runs of one slot, which is where distances are
// clipped, and of a new slot for each key, where they are exact, go a vector at a time.

template <class T>
void PositionTerm<T>::spread(const Strip& strip, const T* band, T* scores) const {
  const int64_t keys = strip.part.keys;
  for (int64_t i = strip.part.query; i < strip.part.query + strip.part.queries; ++i) {
    T* out = scores + i * key_tile + strip.part.key;
    const int32_t* slot = slots_from(i, strip.part.key);
    const int64_t start = (i - strip.line) * strip.slots - strip.slot;
    if (side_ == Side::keys && strip.slots == 1) {
      add_to(keys, out, band);
    } else if (side_ == Side::keys) {
      for (int64_t j = 0; j < keys; ++j) out[j] += band[j * strip.slots + slot[j] - strip.slot];
    } else if (slot[keys - 1] - slot[0] == keys - 1) {
      add_to(keys, out, band + (start + slot[0]));
    } else if (slot[keys - 1] == slot[0]) {
      transform(
          keys, out, [term = band[start + slot[0]]](auto s) { return s + term; }, out);
    } else {
      for (int64_t j = 0; j < keys; ++j) out[j] += band[start + slot[j]];
    }
  }
}

template <class T>
void PositionTerm<T>::collect(const Strip& strip, const T* dscores, T* dband) const {
  std::fill_n(dband, strip.lines * strip.slots, T(0));
  const int64_t keys = strip.part.keys;
  for (int64_t i = strip.part.query; i < strip.part.query + strip.part.queries; ++i) {
    const T* in = dscores + i * key_tile + strip.part.key;
    const int32_t* slot = slots_from(i, strip.part.key);
    const int64_t start = (i - strip.line) * strip.slots - strip.slot;
    if (side_ == Side::keys && strip.slots == 1) {
      add_to(keys, dband, in);
    } else if (side_ == Side::keys) {
      for (int64_t j = 0; j < keys; ++j) dband[j * strip.slots + slot[j] - strip.slot] += in[j];
    } else if (slot[keys - 1] - slot[0] == keys - 1) {
      std::copy_n(in, keys, dband + (start + slot[0]));
    } else if (slot[keys - 1] == slot[0]) {
      dband[start + slot[0]] = sum_of(keys, in);
    } else {
      for (int64_t j = 0; j < keys; ++j) dband[start + slot[j]] += in[j];
    }
  }
}

template <class T>
void PositionTerm<T>::add_scores(T* scores) const {
  const Scratch<T> band(strip_lines * most_rows);
  const Matrix rows(rows_.data(), size_);
  for_each_strip([&](const Strip& strip) {
    std::fill_n(band.data(), strip.lines * strip.slots, T(0));
    multiply_add(band.data(), strip.slots, strip.lines, strip.slots, size_,
                 factor_.from(strip.line, 0), rows.from(strip.slot, 0).transposed(), scale_);
    spread(strip, band.data(), scores);
  });
}

template <class T>
void PositionTerm<T>::differentiate(const T* dscores, T* dfactor, int64_t dfactor_stride) const {
  const Scratch<T> dband(strip_lines * most_rows);
  const Scratch<T> drows(slots_ * size_);
  std::fill_n(drows.data(), slots_ * size_, T(0));
  const Matrix rows(rows_.data(), size_);
  for_each_strip([&](const Strip& strip) {
    collect(strip, dscores, dband.data());
    const Matrix products(dband.data(), strip.slots);
    if (dfactor != nullptr) {
      multiply_add(dfactor + strip.line * dfactor_stride, dfactor_stride, strip.lines, size_,
                   strip.slots, products, rows.from(strip.slot, 0), scale_);
    }
    if (dtable_) {
      multiply_add(&drows[strip.slot * size_], size_, strip.slots, size_, strip.lines,
                   products.transposed(), factor_.from(strip.line, 0), scale_);
    }
  });
  for (int64_t slot = 0; dtable_ && slot < slots_; ++slot)
    add_to(size_, data_if<T>(dtable_, offsets_[slot]), &drows[slot * size_]);
}

template class PositionTerm<float>;
template class PositionTerm<double>;

}  // namespace encore::internal::cpu_kernels
