#include <clocale>
#include <cstdlib>
#include <locale>
#include <sstream>

#include <encore/autograd/policy.h>
#include <encore/core/internal/portable.h>
#include <encore/core/memory.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/io/nemo/internal/yaml.h>
#include <encore/nn/io/tasks/fine_tuning.h>
#include <encore/nn/io/tasks/transcriber.h>
#include <encore/tests/support/tensors.h>

#ifdef ENCORE_ASAN
#include <sanitizer/lsan_interface.h>
#endif

namespace encore::io {
namespace {

namespace fs = std::filesystem;

/// For a scope, C and C++ write 1.234,5, and the lower case of `I` is not `i`.
class TurkishLocale {
 public:
  TurkishLocale() {
    static const test::TemporaryFolder folder;
    static const int status = std::system(
        message("localedef -i tr_TR -f ISO-8859-9 '", (folder / "comma").string(), "'").c_str());
    REQUIRE_MESSAGE(status == 0, "localedef needs the package `locales`");
#ifdef ENCORE_ASAN
    const __lsan::ScopedDisabler glibc_leaks_its_copy_of_the_path;
#endif
    setenv("LOCPATH", folder.path().c_str(), 1);
    REQUIRE(std::setlocale(LC_ALL, "comma") != nullptr);
    std::locale::global(std::locale("comma"));
    unsetenv("LOCPATH");
    std::ostringstream stream;
    stream << 1234.5;
    REQUIRE(stream.str() == "1.234,5");
    REQUIRE(std::to_string(0.5) == "0,500000");
  }
  ~TurkishLocale() { std::locale::global(std::locale::classic()); }  // C's too
  TurkishLocale(const TurkishLocale&) = delete;
  TurkishLocale& operator=(const TurkishLocale&) = delete;
};

TEST_CASE("LK3 numbers are read and written with a point under a decimal-comma locale") {
  const TurkishLocale locale;
  const nn::Config config = nn::Config::parse(R"({"a": 0.1, "n": 12345})").with("b=1234.5");
  CHECK(config.number("a", 0) == 0.1);
  CHECK(config.number("b", 0) == 1234.5);
  CHECK(config.to_json() == "{\n  \"a\": 0.1,\n  \"b\": 1234.5,\n  \"n\": 12345\n}");
  CHECK(detail::parse_yaml("{a: 0.1, b: 1.024, c: 1.0e-05, n: 12345}", "yaml").dump() ==
        R"({"a":0.1,"b":1.024,"c":1e-05,"n":12345})");
  CHECK(parse_bytes("1.5GIB") == 3 << 29);
  CHECK(parse_policy("budget:1.5GB").budget_bytes() == 1'500'000'000);
  CHECK(parse_policy(to_string(Policy::budget(1'234'567))).budget_bytes() == 1'234'567);
  CHECK_ERROR(parse_bytes("1,5GB"), "is not a size");
  CHECK_ERROR(config.probability("b", 0), "b is 1234.5: it must be from 0 to 1");
  CHECK_ERROR(reshape(zeros({1234}), {5}), "[1234]");
  std::ostringstream stream;
  stream << tensor(std::vector<float>{1234.5, 0.25});
  CHECK(stream.str().find("[1234.5, 0.25]") != std::string::npos);
}

TEST_CASE("LK3 a NeMo archive gives the same text under a decimal-comma locale") {
  const auto text = [] {
    const fs::path folder = test::data_path("reference/nemo");
    return Transcriber(folder / "striding.nemo").transcribe(folder / "a.wav");
  };
  const std::string expected = text();
  const TurkishLocale locale;
  CHECK(text() == expected);
}

TEST_CASE("LK3 a run saves and resumes to the same bytes under a decimal-comma locale") {
  const test::TemporaryFolder folder;
  fs::copy(test::data_path("reference/text/models/classifier"), folder / "model");
  fs::copy(test::data_path("reference/text/tokenizers/v3/spm.model"), folder / "model");
  const fs::path table = folder.write("t.csv", "ID,TEXT,LABEL\n1,IN PARIS,0.5\n2,a dog,1234.5\n");
  const auto train = [&](const char* name) {
    for (const int64_t steps : {1, 2}) {
      manual_seed(1);
      const FineTuning job(folder / "model", {.data = table, .load = {.new_head = true}});
      nn::SaveOptions save = job.saving_to(folder / name);
      save.resume = true;
      nn::Trainer trainer(job.model(), {.steps = steps, .seed = 123'456, .save = save});
      job.fit(trainer);
    }
    std::map<std::string, std::string> files;
    for (const auto& entry : fs::directory_iterator(folder / name))
      files[entry.path().filename()] = internal::read_file(entry.path());
    return files;
  };
  const auto expected = train("plain");
  REQUIRE(expected.size() >= 5);
  const TurkishLocale locale;
  CHECK((train("comma") == expected));
}

}  // namespace
}  // namespace encore::io
