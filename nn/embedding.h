#pragma once

#include <optional>

#include <encore/nn/hookable.h>

namespace encore::nn {

struct EmbeddingOptions {
  /// This row starts as zeros and gets no gradient.
  std::optional<int64_t> padding_id{};
  /// By default `init::normal(1)`.
  Init weight_init{};
};

class Embedding : public Hookable {
 public:
  Embedding(Module* parent, std::string name, int64_t count, int64_t size,
            const EmbeddingOptions& options = {});
  Embedding(int64_t count, int64_t size, const EmbeddingOptions& options = {})
      : Embedding(nullptr, "", count, size, options) {}

  Tensor operator()(const Tensor& ids) const;

  Parameter weight;

 private:
  std::optional<int64_t> padding_id_;
};

}  // namespace encore::nn
