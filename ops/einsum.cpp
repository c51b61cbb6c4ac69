#include <algorithm>
#include <array>
#include <cctype>
#include <string>

#include <encore/ops/arithmetic.h>
#include <encore/ops/autocast.h>
#include <encore/ops/einsum.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/matmul.h>
#include <encore/ops/reduce.h>
#include <encore/ops/view.h>

namespace encore {

namespace {

/// A tensor with a label for each dimension. Those that `...` stands for are labelled with digits,
/// counted from its end.
struct Term {
  Tensor values;
  std::string labels;

  int dim(char label) const { return static_cast<int>(labels.find(label)); }
  int64_t size(char label) const { return dim(label) < 0 ? 1 : values.size(dim(label)); }
  Shape sizes(std::string_view some) const {
    Shape shape;
    for (const char label : some) shape.push_back(size(label));
    return shape;
  }
  /// `order` has all its labels, and any others become dimensions of size 1.
  Tensor arranged(std::string_view order) const {
    Shape dims;
    for (const char label : order) {
      if (dim(label) >= 0) dims.push_back(dim(label));
    }
    return reshape(std::ranges::is_sorted(dims) ? values : permute(values, dims), sizes(order));
  }
};

bool has(std::string_view labels, char label) { return labels.find(label) != std::string::npos; }

std::string filtered(std::string labels, const auto& keeps) {
  std::erase_if(labels, [&](char label) { return !keeps(label); });
  return labels;
}

/// Writes `...` out as `count` labels.
std::string spelled_out(std::string text, int count) {
  const size_t dots = text.find("...");
  if (dots != std::string::npos) text.erase(dots, 3);
  for (const char c : text) {
    if (std::isalpha(static_cast<unsigned char>(c)) == 0)
      fail("einsum: '", text, "' may have only letters, and one '...'");
  }
  for (int i = 0; dots != std::string::npos && i < count; ++i)
    text.insert(dots, 1, static_cast<char>('0' + i));
  return text;
}

/// Takes the diagonal wherever a label repeats.
Term without_repeats(Term term) {
  for (size_t i = 0; i < term.labels.size(); ++i) {
    const size_t again = term.labels.find(term.labels[i], i + 1);
    if (again == std::string::npos) continue;
    const auto first = static_cast<int>(i), second = static_cast<int>(again);
    const int64_t size = term.values.size(first);
    if (term.values.size(second) != size)
      fail("einsum: '", term.labels, "' repeats a label over unequal sizes of ",
           term.values.shape());
    const Tensor square = flatten(transpose(term.values, first + 1, second), first, first + 1);
    std::swap(term.labels[i + 1], term.labels[again]);
    return without_repeats(
        {slice(square, first, 0, size * size, size + 1), term.labels.erase(i, 1)});
  }
  return term;
}

/// Sums over the labels that `is_needed` refuses.
Term summed(const Term& term, const auto& is_needed) {
  Dims dims;
  for (const char label : term.labels) {
    if (!is_needed(label)) dims.list.push_back(term.dim(label));
  }
  return dims.list.rank() == 0 ? term
                               : Term{sum(term.values, dims), filtered(term.labels, is_needed)};
}

/// Keeps the labels in `later`, and sums over the others.
Term multiplied(Term a, Term b, const std::string& later) {
  a = summed(a, [&](char label) { return has(later, label) || has(b.labels, label); });
  b = summed(b, [&](char label) { return has(later, label) || has(a.labels, label); });
  const std::string shared = filtered(a.labels, [&](char label) { return has(b.labels, label); });
  const std::string batch = filtered(shared, [&](char label) { return has(later, label); });
  const std::string inner = filtered(shared, [&](char label) { return !has(later, label); });
  const std::string rows = filtered(a.labels, [&](char label) { return !has(shared, label); });
  const std::string columns = filtered(b.labels, [&](char label) { return !has(shared, label); });
  const std::string labels = batch + rows + columns;
  if (inner.empty()) return {a.arranged(labels) * b.arranged(labels), labels};

  internal::check_floating("einsum", a.values);
  const auto factor = [&](const Term& term, const std::string& down, const std::string& across) {
    const Shape shape{term.sizes(batch).numel(), term.sizes(down).numel(),
                      term.sizes(across).numel()};
    return reshape(term.arranged(batch + down + across), shape);
  };
  Shape shape = a.sizes(batch + rows);
  for (const int64_t size : b.sizes(columns)) shape.push_back(size);
  return {reshape(matmul(factor(a, rows, inner), factor(b, inner, columns)), shape), labels};
}

std::vector<Term> terms_of(std::string_view text, const Tensors& operands) {
  if (const auto count = std::ranges::count(text, ',') + 1; count != std::ssize(operands))
    fail("einsum: '", text, "' has ", count, " operands, but got ", operands.size());
  std::vector<Term> terms;
  for (const Tensor& x : operands) {
    const std::string own(text.substr(0, text.find(',')));
    text.remove_prefix(std::min(own.size() + 1, text.size()));
    const std::string labels = spelled_out(own, x.rank() + 3 - static_cast<int>(own.size()));
    if (std::ssize(labels) != x.rank()) fail("einsum: '", own, "' does not fit shape ", x.shape());
    terms.push_back({x, labels});
  }
  return terms;
}

/// The labels after `->`, or what they are by default. `all` has those of every operand.
std::string result_labels(std::string_view text, size_t arrow, std::string all) {
  int dots = 0;
  while (has(all, static_cast<char>('0' + dots))) ++dots;
  std::ranges::sort(all);
  const auto is_lone = [&](char label) {
    return label > '9' && std::ranges::count(all, label) == 1;
  };
  std::string labels = spelled_out(arrow == std::string::npos ? "..." + filtered(all, is_lone)
                                                              : std::string(text.substr(arrow + 2)),
                                   dots);
  for (const char label : labels) {
    if (!has(all, label) || std::ranges::count(labels, label) > 1)
      fail("einsum: in '", text,
           "', each letter of the result must be an operand's, and come once");
  }
  return labels;
}

/// Removes the dimensions of size 1 that broadcast, so that a label has one size everywhere.
void broadcast(std::string_view equation, std::vector<Term>& terms) {
  std::array<int64_t, 128> sizes{};
  sizes.fill(1);
  for (const Term& term : terms) {
    for (const char label : term.labels) {
      int64_t& size = sizes.at(label);
      if (size != 1 && term.size(label) != 1 && term.size(label) != size) {
        fail("einsum: in '", equation, "', ", label > '9' ? std::string(1, label) : "...",
             " has sizes ", size, " and ", term.size(label));
      }
      if (size == 1) size = term.size(label);
    }
  }
  for (Term& term : terms) {
    const std::string kept =
        filtered(term.labels, [&](char label) { return term.size(label) == sizes.at(label); });
    term = {reshape(term.values, term.sizes(kept)), kept};
  }
}

}  // namespace

Tensor einsum(std::string_view equation, const Tensors& operands) {
  const std::string text = filtered(std::string(equation), [](char c) { return c != ' '; });
  const size_t arrow = text.find("->");
  std::vector<Term> terms = terms_of(std::string_view(text).substr(0, arrow), operands);
  const auto labels_from = [&](size_t first) {
    std::string labels;
    for (size_t i = first; i < terms.size(); ++i) labels += terms[i].labels;
    return labels;
  };
  const std::string result = result_labels(text, arrow, labels_from(0));
  DType dtype = DType::boolean;
  for (const Term& term : terms) dtype = promote(dtype, term.values.dtype());
  // Autocast gives each product its own type.
  for (Term& term : terms)
    term = without_repeats(
        {autocast_dtype() && is_floating(term.values.dtype()) ? term.values : term.values.to(dtype),
         term.labels});
  broadcast(equation, terms);

  Term product = terms[0];
  for (size_t i = 1; i < terms.size(); ++i)
    product = multiplied(product, terms[i], result + labels_from(i + 1));
  return summed(product, [&](char label) { return has(result, label); }).arranged(result);
}

}  // namespace encore
