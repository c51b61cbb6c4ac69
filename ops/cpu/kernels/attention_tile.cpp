#include <encore/ops/cpu/kernels/attention_tile.h>
#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>
#include <encore/ops/cpu/kernels/transpose.h>

namespace encore::internal::cpu_kernels {

template <class T>
PositionTerm<T>::PositionTerm(const AttentionArgs& args, int64_t head, const Tile& tile, Side side,
                              const Matrix& factor)
    : dtable_(side == Side::queries ? args.dposition_k : args.dposition_q),
      side_(side),
      factor_(factor),
      lines_(side == Side::queries ? tile.queries : tile.keys),
      others_(side == Side::queries ? tile.keys : tile.queries),
      size_(args.q.shape[3]),
      scale_(static_cast<T>(args.scale)),
      rows_(most_rows * size_) {
  const View& table = side == Side::queries ? args.position_k : args.position_q;
  const int64_t* rows = &args.position_rows[tile.key + args.q.shape[1] - tile.query - tile.queries];
  const int64_t distances = lines_ + others_ - 1;
  for (int64_t d = 0; d < distances; ++d) {
    const int64_t row = rows[side == Side::queries ? d : distances - 1 - d];
    const int64_t offset = (row * table.shape[1] + head) * size_;
    if (d == 0 || offset != offsets_[slots_ - 1]) {
      offsets_[slots_] = offset;
      T* own = &rows_[slots_++ * size_];
      transform(size_, own, std::identity(), read_line(table, offset, size_, 1, own));
    }
    slot_at_[d] = static_cast<int32_t>(slots_ - 1);
  }
}

template <class T>
template <class Body>
void PositionTerm<T>::for_each_strip(const Body& body) const {
  for (int64_t line = 0; line < lines_; line += strip_lines) {
    const int64_t lines = std::min(strip_lines, lines_ - line);
    const int64_t first = slot_of(line + lines - 1, 0);
    body(Strip{line, lines, first, slot_of(line, others_ - 1) - first + 1});
  }
}

// A diagonal of the terms is one row of the band. So a square of neighbouring lines and diagonals
// is a transposition away, however the distances are bucketed or clipped. Diagonal `d` of a square
// that starts at line `i` meets line `i + r` in column `d + r`.

namespace {

/// Calls `turn(i, lines, d, is_inside)` for each square. One that is inside needs no masks.
template <class Turn>
void for_each_square(int64_t all_lines, int64_t others, const Turn& turn) {
  constexpr int64_t width = Floats::width;
  for (int64_t i = 0; i < all_lines; i += width) {
    const int64_t lines = std::min(width, all_lines - i);
    for (int64_t d = 1 - lines; d < others; d += width) {
      const bool is_inside = lines == width && d >= 0 && d + 2 * width <= others + 1;
      is_inside ? turn(i, lines, d, std::true_type()) : turn(i, lines, d, std::false_type());
    }
  }
}

}  // namespace

template <class T>
void PositionTerm<T>::spread(const Strip& strip, const T* band, T* terms) const {
  if constexpr (std::is_same_v<T, float>) {
    constexpr int64_t width = Floats::width;
    for_each_square(strip.lines, others_, [&](int64_t i, int64_t lines, int64_t d, auto is_inside) {
      Square square;
#pragma GCC unroll 16
      for (int64_t r = 0; r < width; ++r) {
        const int64_t slot =
            slot_of(strip.line + i, is_inside ? d + r : std::min(d + r, others_ - 1));
        square.packet[r] = load(band + (slot - strip.slot) * strip_lines + i).packet;
      }
      packets::ptranspose(square);
#pragma GCC unroll 16
      for (int64_t r = 0; r < width; ++r) {
        if (!is_inside && r == lines) break;
        const int64_t first = is_inside ? 0 : -d - r, last = is_inside ? width : others_ - d - r;
        float* place = terms + (i + r) * score_stride + d + r;
        store(place, load(place, first, last) + square.packet[r], first, last);
      }
    });
  } else {
    for (int64_t i = 0; i < strip.lines; ++i) {
      for (int64_t j = 0; j < others_; ++j)
        terms[i * score_stride + j] +=
            band[(slot_of(strip.line + i, j) - strip.slot) * strip_lines + i];
    }
  }
}

template <class T>
void PositionTerm<T>::collect(const Strip& strip, const T* dterms, T* dband) const {
  std::fill_n(dband, strip.slots * strip_lines, T(0));
  if constexpr (std::is_same_v<T, float>) {
    constexpr int64_t width = Floats::width;
    for_each_square(strip.lines, others_, [&](int64_t i, int64_t lines, int64_t d, auto is_inside) {
      Square square;
#pragma GCC unroll 16
      for (int64_t r = 0; r < width; ++r) {
        const float* place = dterms + (i + r) * score_stride + d + r;
        square.packet[r] =
            (is_inside ? load(place) : load(place, -d - r, r < lines ? others_ - d - r : 0)).packet;
      }
      packets::ptranspose(square);
#pragma GCC unroll 16
      for (int64_t r = 0; r < width; ++r) {
        if (!is_inside && d + r == others_) break;
        float* place = dband + (slot_of(strip.line + i, d + r) - strip.slot) * strip_lines + i;
        store(place, load(place) + square.packet[r]);
      }
    });
  } else {
    for (int64_t i = 0; i < strip.lines; ++i) {
      for (int64_t j = 0; j < others_; ++j)
        dband[(slot_of(strip.line + i, j) - strip.slot) * strip_lines + i] +=
            dterms[i * score_stride + j];
    }
  }
}

// Where distances are clipped, a whole strip reads one slot, and nothing need be turned.

template <class T>
void PositionTerm<T>::add_scores(T* scores) const {
  const Scratch<T> band(most_rows * strip_lines);
  const Scratch<T> turned(strip_lines * score_stride);
  const Matrix rows(rows_.data(), size_);
  for_each_strip([&](const Strip& strip) {
    multiply<T>({band.data(), strip_lines, strip.slots, strip.lines, size_,
                 rows.from(strip.slot, 0), factor_.from(strip.line, 0).transposed(), scale_});
    T* own = scores + strip.line * (side_ == Side::queries ? score_stride : 1);
    if (strip.slots == 1 && side_ == Side::queries) {
      for (int64_t i = 0; i < strip.lines; ++i)
        transform(
            others_, own + i * score_stride, [term = band[i]](auto s) { return s + term; },
            own + i * score_stride);
    } else if (strip.slots == 1) {
      for (int64_t i = 0; i < others_; ++i)
        add_to(strip.lines, own + i * score_stride, band.data());
    } else if (side_ == Side::queries) {
      spread(strip, band.data(), own);
    } else {
      std::fill_n(turned.data(), strip.lines * score_stride, T(0));
      spread(strip, band.data(), turned.data());
      transpose<true>(strip.lines, others_, turned.data(), score_stride, own, score_stride);
    }
  });
}

template <class T>
void PositionTerm<T>::differentiate(const T* dscores, T* dfactor, int64_t dfactor_stride) const {
  const Scratch<T> dband(most_rows * strip_lines);
  const Scratch<T> turned(strip_lines * score_stride);
  const Scratch<T> drows(slots_ * size_);
  std::fill_n(drows.data(), slots_ * size_, T(0));
  const Matrix rows(rows_.data(), size_);
  for_each_strip([&](const Strip& strip) {
    const T* own = dscores + strip.line * (side_ == Side::queries ? score_stride : 1);
    if (strip.slots == 1 && side_ == Side::queries) {
      for (int64_t i = 0; i < strip.lines; ++i) dband[i] = sum_of(others_, own + i * score_stride);
    } else if (strip.slots == 1) {
      std::fill_n(dband.data(), strip.lines, T(0));
      for (int64_t i = 0; i < others_; ++i)
        add_to(strip.lines, dband.data(), own + i * score_stride);
    } else if (side_ == Side::queries) {
      collect(strip, own, dband.data());
    } else {
      transpose(others_, strip.lines, own, score_stride, turned.data(), score_stride);
      collect(strip, turned.data(), dband.data());
    }
    const Matrix products(dband.data(), strip_lines);
    if (dfactor != nullptr) {
      multiply_add(dfactor + strip.line * dfactor_stride, dfactor_stride, strip.lines, size_,
                   strip.slots, products.transposed(), rows.from(strip.slot, 0), scale_);
    }
    if (dtable_) {
      multiply_add(&drows[strip.slot * size_], size_, strip.slots, size_, strip.lines, products,
                   factor_.from(strip.line, 0), scale_);
    }
  });
  for (int64_t slot = 0; dtable_ && slot < slots_; ++slot)
    add_to(size_, data_if<T>(dtable_, offsets_[slot]), &drows[slot * size_]);
}

template class PositionTerm<float>;
template class PositionTerm<double>;

}  // namespace encore::internal::cpu_kernels
