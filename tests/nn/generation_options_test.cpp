// Settings whose effect depends on others. The rules are those of transformers' `generate`.

#include <encore/nn/generate/options.h>
#include <encore/tests/support/support.h>

namespace encore::test {
namespace {

nn::GenerationOptions options_of(const std::string& keys,
                                 const std::vector<std::string>& overrides = {}) {
  const TemporaryFolder folder;
  folder.write("generation_config.json", "{" + keys + "}");
  return nn::read_generation_options(folder.path(), overrides);
}

TEST_CASE("a generation setting that the chosen search does not read is a warning, not an error") {
  for (const auto& [setting, idle, active] :
       {std::tuple(R"("typical_p": 0.5)", "do_sample=false", "do_sample=true"),
        {R"("top_h": 0.4)", "num_beams=2", "do_sample=true"},
        {R"("num_beam_groups": 2)", "num_beams=1", "num_beams=4"},
        {R"("penalty_alpha": 0.6)", "do_sample=true", "do_sample=false"}}) {
    const Warnings warnings;
    options_of(setting, {idle});
    REQUIRE(Warnings::all().size() == 1);
    CHECK(Warnings::all()[0].find("has no effect") != std::string::npos);
    const std::string keys = setting, assignment = active;
    CHECK_ERROR(options_of(keys, {assignment}), "does not implement");
  }
}

TEST_CASE("an implemented generation setting that has no effect is a warning") {
  const Warnings warnings;
  options_of(R"("temperature": 1.0, "top_k": 50, "top_p": 1, "max_length": 20)",
             {"max_new_tokens=5"});
  CHECK(Warnings::all().empty());
  options_of("", {"temperature=0.7"});
  CHECK(options_of(R"("max_new_tokens": 5)", {"max_length=50"}).max_new_tokens == 5);
  REQUIRE(Warnings::all().size() == 2);
  CHECK(Warnings::all()[0].find("temperature has no effect") != std::string::npos);
  CHECK(Warnings::all()[1].find("max_length has no effect") != std::string::npos);
}

TEST_CASE("without decoder_start_token_id, generation starts from bos_token_id") {
  CHECK(options_of(R"("bos_token_id": 5)").start_token == 5);
  CHECK(options_of(R"("bos_token_id": 5, "decoder_start_token_id": 2)").start_token == 2);
}

TEST_CASE("generation settings are refused under the names that the file gives them") {
  CHECK_ERROR(options_of(R"("force_bos_token_to_be_generated": true)"), "force_bos_token_to_be");
  CHECK_ERROR(options_of(R"("num_return_sequences": 3)"), "num_return_sequences is 3");
  CHECK(options_of(R"("num_return_sequences": 3, "do_sample": true)").results == 3);
}

}  // namespace
}  // namespace encore::test
