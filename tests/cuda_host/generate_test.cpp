#include <doctest/doctest.h>
#include <encore/nn/generate/generator.h>
#include <encore/nn/models/t5.h>
#include <encore/tests/cuda_stand_ins/runtime.h>

namespace encore::test {
namespace {

TEST_CASE("a step of generation makes one small copy to the host") {
  const DefaultDevice there(cuda());
  const nn::T5ForConditionalGeneration model(nn::Config::parse(
      R"({"vocab_size": 500, "d_model": 8, "d_kv": 4, "num_heads": 2, "d_ff": 8, "num_layers": 1})"));
  const Tensor ids = tensor<int64_t>({5, 9, 0, 7, 3, 1}, {2, 3}, cpu());
  for (nn::GenerationOptions options : {nn::GenerationOptions{.repetition_penalty = 2},
                                        {.beams = 3, .no_repeat_ngram = 2},
                                        {.sample = true, .top_p = 0.9}}) {
    const auto copies_for = [&](int64_t steps) {
      options.min_new_tokens = options.max_new_tokens = steps;
      const cuda_host::Downloads before = cuda_host::downloads();
      nn::SequenceGenerator(model, options)(ids, {2, 3});
      const cuda_host::Downloads after = cuda_host::downloads();
      return cuda_host::Downloads{after.count - before.count, after.bytes - before.bytes};
    };
    const cuda_host::Downloads one = copies_for(1), four = copies_for(4);
    CHECK(four.count - one.count == 3);
    // Twelve bytes for each choice of each row.
    CHECK(four.bytes - one.bytes == 3 * 12 * (options.beams == 1 ? 2 : 6 * 6));
  }
}

}  // namespace
}  // namespace encore::test
