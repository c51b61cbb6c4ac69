#pragma once

#include <encore/core/internal/formulas.h>

// The formulas of the recurrent cells, written once for all devices, with PyTorch's order of gates.

namespace encore::internal {

enum class Cell { lstm, lstm_grad, gru, gru_grad };

namespace cells {

/// The tensors of a step. Where a row has several gates, they stand one after another.
enum Part {
  from_input,   // a gate each: the product of the step's input and its weight
  from_hidden,  // a gate each: the product of the hidden state and its weight
  state,        // the LSTM's cell state, or the GRU's hidden state, before the step
  hidden,       // the hidden state after the step
  next_state,   // the LSTM's cell state after the step
  saved,        // four: what backward reads
  dfrom_input,
  dfrom_hidden,  // the GRU's; the LSTM's is `dfrom_input`
  dstate,
  dhidden,
  dnext_state,
  part_count
};

using formulas::logistic, std::tanh;

// `at.get(part, gate)` and `at.set(part, gate, value)` reach one feature of one row, or a vector of
// them.

template <class T, class Place>
ENCORE_PORTABLE void lstm(const Place& at) {
  const T input = logistic(at.get(from_input, 0) + at.get(from_hidden, 0));
  const T forget = logistic(at.get(from_input, 1) + at.get(from_hidden, 1));
  const T candidate = tanh(at.get(from_input, 2) + at.get(from_hidden, 2));
  const T output = logistic(at.get(from_input, 3) + at.get(from_hidden, 3));
  const T next = forget * at.get(state, 0) + input * candidate;
  at.set(next_state, 0, next);
  at.set(hidden, 0, output * tanh(next));
  at.set(saved, 0, input);
  at.set(saved, 1, forget);
  at.set(saved, 2, candidate);
  at.set(saved, 3, output);
}

template <class T, class Place>
ENCORE_PORTABLE void lstm_grad(const Place& at) {
  const T input = at.get(saved, 0), forget = at.get(saved, 1), candidate = at.get(saved, 2),
          output = at.get(saved, 3), earlier = at.get(state, 0), grad = at.get(dhidden, 0);
  const T squashed = tanh(forget * earlier + input * candidate);
  const T dnext = at.get(dnext_state, 0) + grad * output * (T(1) - squashed * squashed);
  at.set(dstate, 0, dnext * forget);
  at.set(dfrom_input, 0, dnext * candidate * input * (T(1) - input));
  at.set(dfrom_input, 1, dnext * earlier * forget * (T(1) - forget));
  at.set(dfrom_input, 2, dnext * input * (T(1) - candidate * candidate));
  at.set(dfrom_input, 3, grad * squashed * output * (T(1) - output));
}

template <class T, class Place>
ENCORE_PORTABLE void gru(const Place& at) {
  const T reset = logistic(at.get(from_input, 0) + at.get(from_hidden, 0));
  const T update = logistic(at.get(from_input, 1) + at.get(from_hidden, 1));
  const T remembered = at.get(from_hidden, 2);
  const T candidate = tanh(at.get(from_input, 2) + reset * remembered);
  at.set(hidden, 0, candidate + update * (at.get(state, 0) - candidate));
  at.set(saved, 0, reset);
  at.set(saved, 1, update);
  at.set(saved, 2, candidate);
  at.set(saved, 3, remembered);
}

template <class T, class Place>
ENCORE_PORTABLE void gru_grad(const Place& at) {
  const T reset = at.get(saved, 0), update = at.get(saved, 1), candidate = at.get(saved, 2),
          grad = at.get(dhidden, 0);
  const T dcandidate = grad * (T(1) - update) * (T(1) - candidate * candidate);
  const T dreset = dcandidate * at.get(saved, 3) * reset * (T(1) - reset);
  const T dupdate = grad * (at.get(state, 0) - candidate) * update * (T(1) - update);
  at.set(dstate, 0, grad * update);
  at.set(dfrom_input, 0, dreset);
  at.set(dfrom_input, 1, dupdate);
  at.set(dfrom_input, 2, dcandidate);
  at.set(dfrom_hidden, 0, dreset);
  at.set(dfrom_hidden, 1, dupdate);
  at.set(dfrom_hidden, 2, dcandidate * reset);
}

template <class T, class Place>
ENCORE_PORTABLE void step(Cell cell, const Place& at) {
  if (cell == Cell::lstm) lstm<T>(at);
  if (cell == Cell::lstm_grad) lstm_grad<T>(at);
  if (cell == Cell::gru) gru<T>(at);
  if (cell == Cell::gru_grad) gru_grad<T>(at);
}

}  // namespace cells
}  // namespace encore::internal
