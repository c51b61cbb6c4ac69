// The limits of docs/limits.md. Each case runs in a child process, where a refusal that takes too
// much memory or CPU time ends it.

#include <sys/resource.h>

#include <ctime>
#include <fstream>

#include <encore/core/parallel.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/io/audio/speech_processor.h>
#include <encore/nn/io/load.h>
#include <encore/nn/io/tables/table.h>
#include <encore/nn/io/text/tokenizer.h>
#include <encore/tests/io/child_process.h>
#include <encore/tests/io/tar_writer.h>
#include <encore/tests/support/tensors.h>

extern "C" [[gnu::weak]] void __sanitizer_print_stack_trace();  // NOLINT: the runtime's own name

namespace encore::test {
namespace {

namespace fs = std::filesystem;
using internal::Json;
using internal::read_file;
using namespace std::string_literals;

/// Allows 512 MiB more of address space and 5 more seconds of CPU time, for a scope. A sanitizer
/// needs addresses of its own, and more time.
class Cap {
 public:
  Cap() {
    const bool sanitized = __sanitizer_print_stack_trace != nullptr;
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    if (!sanitized) set(RLIMIT_AS, pages * getpagesize() + (512 << 20));
    set(RLIMIT_CPU, std::clock() / CLOCKS_PER_SEC + (sanitized ? 60 : 5));
  }
  ~Cap() {
    for (const int resource : {RLIMIT_AS, RLIMIT_CPU}) set(resource, RLIM_INFINITY);
  }
  Cap(const Cap&) = delete;
  Cap& operator=(const Cap&) = delete;

 private:
  static void set(int resource, rlim_t most) {
    rlimit limit{};
    getrlimit(resource, &limit);
    limit.rlim_cur = std::min(most, limit.rlim_max);
    CHECK(setrlimit(resource, &limit) == 0);
  }
};

/// In the parent, runs the child and returns false.
bool in_child() {
  if (!ChildProcess::is_this_one()) {
    ChildProcess().check_passes();
    return false;
  }
  set_thread_count(1);  // each thread's stack takes addresses
  return true;
}

/// The error must name the fixture's folder, or a file in it, and have `part`.
#define CHECK_REFUSED(expression, part)                                                    \
  do {                                                                                     \
    const Cap cap;                                                                         \
    const std::string text = error_of([&] { (void)(expression); });                        \
    CHECK_MESSAGE((text.find(folder.path()) != text.npos && text.find(part) != text.npos), \
                  text.substr(0, 1000));                                                   \
  } while (false)

std::string repeated(const std::string& part, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += part;
  return text;
}

std::string little_endian(int64_t value, size_t bytes) {
  return {reinterpret_cast<const char*>(&value), bytes};
}

struct Files {
  TemporaryFolder folder;

  /// `start`, and then zeros that take no room on disk.
  fs::path padded(const std::string& name, const std::string& start, int64_t zeros) const {
    fs::resize_file(folder.write(name, start), start.size() + zeros);
    return folder / name;
  }

  void copy(const std::string& source) const {
    for (const fs::path& old : fs::directory_iterator(folder.path())) fs::remove(old);
    fs::copy(data_path("reference") / source, folder.path());
  }

  /// Merges `change` into a JSON file.
  void patch(const std::string& name, const std::string& change) const {
    Json json = Json::parse(fs::exists(folder / name) ? read_file(folder / name) : "{}");
    json.merge_patch(Json::parse(change));
    folder.write(name, json.dump());
  }
};

TEST_CASE_FIXTURE(Files, "limits: JSON's size, nesting and values") {
  if (!in_child()) return;
  const auto holding = [&](const std::string& value) {
    return folder.write("config.json", R"({"a": )" + value + "}");
  };
  CHECK(nn::Config::read(holding(repeated("[", 99) + repeated("]", 99))).has("a"));
  CHECK(nn::Config::read(holding('"' + repeated("[\\\"", 200) + '"')).has("a"));
  CHECK_REFUSED(nn::Config::read(holding(repeated("[", 100) + repeated("]", 100))), "100 deep");
  const fs::path many = holding("[" + repeated("{},{},{},{},{},", 2'000'000) + "0]");
  CHECK_REFUSED(nn::Config::read(many), "more than 5000000 values");
  CHECK_REFUSED(nn::Config::read(padded("config.json", "{", 100'000'000)), "over 100000000 bytes");
  fs::create_symlink("/dev/zero", folder / "endless.json");
  CHECK_REFUSED(nn::Config::read(folder / "endless.json"), "over 100000000 bytes");
  CHECK(error_of([&] { nn::Config::read(holding('"' + repeated("a", 100'000))); }).size() < 1000);

  const fs::path rows = folder.write("rows.jsonl", R"({"text": )" + repeated("[", 1'000'000));
  CHECK_REFUSED(io::read_table(rows, {{{"text"}}}), "100 deep");
}

TEST_CASE_FIXTURE(Files, "limits: a safetensors file's header, tensors and dimensions") {
  if (!in_child()) return;
  const auto with_header = [&](const std::string& header) {
    return folder.write("a.safetensors", little_endian(std::ssize(header), 8) + header + "four");
  };
  const auto with_shape = [&](const std::string& shape) {
    return with_header(R"({"x": {"dtype": "F32", "data_offsets": [0, 4], "shape": [)" + shape +
                       "]}}");
  };
  CHECK(load_safetensors(with_shape(repeated("1,", 7) + "1")).at("x").rank() == 8);
  CHECK_REFUSED(load_safetensors(with_shape(repeated("1,", 8) + "1")), "at most 8 dimensions");
  CHECK_REFUSED(load_safetensors(with_shape("1000000000000")), "4 bytes do not hold");
  CHECK_REFUSED(load_safetensors(with_shape("4294967296, 4294967296")), "more elements");
  CHECK_REFUSED(load_safetensors(folder.write("a", little_endian(99'000'000, 8) + "{}")),
                "cut short");
  CHECK_REFUSED(load_safetensors(padded("a", little_endian(100'000'001, 8), 100'000'001)),
                "header of over 100000000 bytes");

  std::string header = "{";
  TensorMap tensors;
  const Tensor nothing = zeros({0});
  for (int i = 0; i <= 100'000; ++i) {
    header += message('"', i, R"(":{"dtype":"F32","shape":[0],"data_offsets":[0,0]},)");
    tensors[to_string(i)] = nothing;
  }
  header.back() = '}';
  CHECK_REFUSED(load_safetensors(with_header(header)), "over 100000 tensors");
  CHECK_REFUSED(save_safetensors(folder / "b", tensors), "may hold 100000 tensors");
}

TEST_CASE_FIXTURE(Files, "limits: a PyTorch file's pickle, tensors, views and directory") {
  if (!in_child()) return;
  const std::string real = read_file(data_path("nn/torch_files/old_views.bin"));
  const std::string preamble = real.substr(0, real.find("\x80\2ccollections"));
  // Its object is a dict of `items`, and its one storage has a million floats.
  const auto with_items = [&](const std::string& items) {
    return padded("a.bin", preamble + "}(" + items + "u.]U\1aa." + little_endian(1'000'000, 8),
                  4'000'000);
  };
  const auto name = [](const std::string& text) {
    return "X" + little_endian(std::ssize(text), 4) + text;
  };
  const auto view = [&](int64_t size, int stride, int rank = 1) {
    return "ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\nFloatStorage\nU\1aNNtQK\0("s +
           repeated("\x8a\x08" + little_endian(size, 8), rank) + "t(" +
           repeated("K" + little_endian(stride, 1), rank) + "t\x89}tRq\1";
  };
  const auto tied = [&](int names) {
    std::string items = name("first") + view(1'000'000, 1);
    for (int i = 1; i < names; ++i) items += name(to_string(i)) + "h\1";
    return with_items(items);
  };
  CHECK(load_torch_file(with_items(name("x") + view(16'000'000, 0))).at("x").numel() == 16'000'000);
  CHECK_REFUSED(load_torch_file(with_items(name("x") + view(21'000'000, 0))), "over 16 times");
  CHECK_REFUSED(load_torch_file(with_items(name("x") + view(1 << 20, 0, 3))), "over 16 times");
  CHECK_REFUSED(load_torch_file(with_items(name("x") + view(1 << 20, 0, 4))), "more elements");
  CHECK_REFUSED(load_torch_file(with_items(name("x") + view(1, 0, 9))), "at most 8 dimensions");
  CHECK(load_torch_file(tied(64)).size() == 64);
  CHECK_REFUSED(load_torch_file(tied(70)), "over 64 times");
  CHECK_REFUSED(load_torch_file(tied(100'001)), "over 100000 tensors");
  CHECK_REFUSED(load_torch_file(with_items(name(repeated("n", 1025)) + view(1, 1))), "1024 bytes");
  for (const std::string& step : {"N"s, "\x85"s, "C\1x"s}) {  // values, nesting, and skipped bytes
    const fs::path file = with_items("N" + repeated(repeated(step, 1000), 4000));
    CHECK_REFUSED(load_torch_file(file), "4000000 instructions");
  }
  const std::string long_text = preamble + "X" + little_endian(1'000'000'000, 4);
  CHECK_REFUSED(load_torch_file(padded("a.bin", long_text, 1'000'000'000)), "100000000 bytes");

  const fs::path zip = padded("a.bin", "PK\3\4", 100'000'001);
  std::ofstream(zip, std::ios::app)
      << "PK\5\6" << little_endian(0, 8) << little_endian(100'000'001, 4) << little_endian(4, 6);
  CHECK_REFUSED(load_torch_file(zip), "zip directory is over 100000000 bytes");
}

TEST_CASE_FIXTURE(Files, "limits: a .nemo file's expansion, members and YAML") {
  if (!in_child()) return;
  const fs::path file = folder / "a.nemo";
  const auto check_many = [&](int count, const std::string& name, const std::string& bytes) {
    {
      TarWriter tar(file);
      for (int i = 0; i < count; ++i) tar.add(name, bytes);
    }
    CHECK_REFUSED(io::load_model(file), "claims to hold far more");
  };
  check_many(1, "model_weights.ckpt", std::string(20 << 20, 0));
  check_many(20, "other", std::string(1 << 20, 0));
  check_many(40, std::string(500'000, 'n'), "");
  check_many(10'001, "other", "");
  TarWriter(file).add("model_weights.ckpt", "sparse", int64_t{1} << 32);
  CHECK_REFUSED(io::load_model(file), "claims to hold far more");
  TarWriter(file, 2).add("model_config.yaml", "a: 1");
  CHECK_REFUSED(io::load_model(file), "is not a whole tar archive");

  std::string aliases = "a0: &a0 text\n";
  for (int i = 1; i < 30; ++i) {
    aliases += message("a", i, ": &a", i, " [", repeated(message("*a", i - 1, ","), 9), "0]\n");
  }
  for (const std::string& yaml :
       {aliases, "a: &a [*a, *a]"s, "a: [" + repeated("0,0,0,0,0,", 1'000'000) + "0]",
        "a: " + repeated("[", 100) + repeated("]", 100), "a: " + repeated("[", 100'000),
        "a: &a " + repeated("long", 100'000) + "\nb: [" + repeated("{*a : 0},", 10'000) + "0]"}) {
    TarWriter(file).add("model_config.yaml", yaml);
    CHECK_REFUSED(io::load_model(file), "model_config.yaml is too deep or too large");
  }
}

TEST_CASE_FIXTURE(Files, "limits: no number in a config makes small weights take much") {
  if (!in_child()) return;
  const Warnings warnings;
  const Tensor audio = zeros({1, 2000}), tokens = ones({1, 5}, DType::i64);
  for (const std::string name :
       {"conformer_ctc_eval", "deberta_classification", "deberta_v3_classification", "sew_d_ctc",
        "t5_v1_1_loss", "wav2vec2_base_ctc", "wav2vec2_classification"}) {
    copy("cases/" + name);
    const Json config = Json::parse(read_file(folder / "config.json")), flat = config.flatten();
    const int64_t bins = flat.value("/encoder_config/num_mel_bins", 0);
    const bool takes_text = name.starts_with("deberta") || name.starts_with("t5");
    const nn::ModelInput input{takes_text ? tokens : bins > 0 ? zeros({1, 20, bins}) : audio};
    int refusals = 0;
    for (const auto& item : flat.items()) {
      if (!item.value().is_number_integer()) continue;
      for (const int64_t huge : {1'000'000, 1 << 30, INT32_MAX}) {
        Json changed = config;
        changed[Json::json_pointer(item.key())] = huge;
        folder.write("config.json", changed.dump());
        const Cap cap;
        std::unique_ptr<nn::Model> model;
        std::string error = error_of([&] { model = nn::load_model(folder.path()); });
        const bool named = error.find(folder.path()) != std::string::npos;
        if (model) error = error_of([&] { (*model)(input); });
        const std::string report = message(name, item.key(), "=", huge, ": ", error);
        CHECK_MESSAGE((model ? error.find("memory") == std::string::npos : named), report);
        refusals += named ? 1 : 0;
      }
    }
    CHECK(refusals >= 12);  // at least the width, heads, layers and inner width
  }

  copy("cases/wav2vec2_base_ctc");
  patch("config.json", R"({"num_hidden_layers": 1000000})");
  CHECK_REFUSED(nn::load_model(folder.path()), "at most 10000");
  patch("config.json", R"({"num_hidden_layers": 10000})");
  CHECK_REFUSED(nn::load_model(folder.path()), "lacks weights");
  const std::string ones = "[" + repeated("1,", 100'000) + "1]";
  patch("config.json", message(R"({"conv_dim": )", ones, R"(, "conv_kernel": )", ones,
                               R"(, "conv_stride": )", ones, "}"));
  CHECK_REFUSED(nn::load_model(folder.path()), "conv_dim has 100001 items");

  copy("cases/wav2vec2_base_ctc");
  const nn::LoadOptions new_head{.head = nn::Head::classification, .allow_new_head = true};
  patch("config.json", R"({"num_labels": 1000001})");
  CHECK_REFUSED(nn::load_model(folder.path(), new_head), "at most 1000000");
  patch("config.json", R"({"num_labels": 2, "classifier_proj_size": 100000000})");
  CHECK_REFUSED(nn::load_model(folder.path(), new_head), "100000000 more elements");

  for (const char* key : {"num_beams", "num_return_sequences", "max_length", "max_new_tokens"}) {
    folder.write("generation_config.json", Json{{key, 2'000'000}}.dump());
    CHECK_REFUSED(nn::read_generation_options(folder.path()), key + " is 2000000"s);
  }
  for (const char* key : {"feature_size", "n_fft", "win_length"}) {
    const Json settings{{"feature_extractor_type", "ParakeetFeatureExtractor"}, {key, 1 << 30}};
    folder.write("preprocessor_config.json", settings.dump());
    CHECK_REFUSED(io::SpeechProcessor(folder.path()), "not 1073741824");
  }
}

TEST_CASE_FIXTURE(Files, "limits: a tokenizer's ids, tokens and rules") {
  if (!in_child()) return;
  const auto check = [&](const std::string& fixture, const std::string& file,
                         const std::string& change, const std::string& cause) {
    copy("text/tokenizers/" + fixture);
    file.ends_with(".json") ? patch(file, change) : void(folder.write(file, change));
    const std::string long_text = repeated("\u00e9", 100'000);
    CHECK_REFUSED(io::Tokenizer(folder.path()).encode(long_text), cause);
  };
  check("v1", "vocab.json", R"({"far": 2000000})", "2000000 is not a token's id");
  check("v1", "vocab.json", Json{{repeated("a", 4097), 5}}.dump(), "over 4096 bytes");
  check("v1", "merges.txt", repeated("a\na\na\na\na\n", 4'000'000), "merge 1 is not two tokens");
  check("v1", "merges.txt", repeated("a b\n", 2'000'001), "over 2000000 merges");
  check("v3", "added_tokens.json", R"({"far": 1e300})", "is not a token's id");
  check("v3", "spm.model", repeated("\n\3\n\1a", 2'000'001), "over 2000000 tokens");
  check("t5", "tokenizer_config.json", R"({"extra_ids": 1e300})", "from 0 to 10000");

  const auto check_stage = [&](const std::string& stage, const std::string& cause) {
    check("described-bpe", "tokenizer.json", "{" + stage + "}", cause);
  };
  const auto normalizers = [](int count, const std::string& pattern, const std::string& content) {
    const Json step{{"type", "Replace"}, {"pattern", {{"Regex", pattern}}}, {"content", content}};
    return R"("normalizer": {"type": "Sequence", "normalizers": )" + Json(count, step).dump() + "}";
  };
  check_stage(normalizers(101, "a", "b"), "over 100 normalizers");
  check_stage(R"("added_tokens": [{"id": 9e99, "content": "far"}])", "is not a token's id");
  check_stage(normalizers(1, "\u00e9", repeated("a", 100'000)), "over 100 times as long");
  check_stage(normalizers(100, "[\u00e9b]", "bbbbbbbbbbb"), "over 100 times as long");
  check_stage(normalizers(1, "^(\u00e9+)+[bc]", ""), "limit exceeded");
  check_stage(normalizers(1, "(?:" + repeated("()", 1000) + ".)*[bc]", ""), "limit exceeded");
  const Json bytes{{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}};
  copy("text/tokenizers/described-bpe");
  patch(
      "tokenizer.json",
      Json{{"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", Json(100, bytes)}}}}.dump());
  CHECK_REFUSED(io::Tokenizer(folder.path()).encode("\u00e9"), "over 100 times as long");
  const Json text_slot{{"Sequence", {{"id", "A"}, {"type_id", 0}}}};
  check_stage(R"("post_processor": {"type": "TemplateProcessing", "single": )" +
                  Json(101, text_slot).dump() + "}",
              "over 100 places");
}

TEST_CASE_FIXTURE(Files, "limits: no shard's name reaches outside its folder") {
  const fs::path source = data_path("reference/cases/wav2vec2_base_ctc");
  const fs::path outside = folder.write("outside", read_file(source / "model.safetensors"));
  fs::copy(outside,
           folder.write("model/config.json", read_file(source / "config.json")).parent_path());
  fs::create_directory(folder / "model/below");
  const auto load = [&](const std::string& shard) {
    folder.write("model/model.safetensors.index.json", Json{{"weight_map", {{"a", shard}}}}.dump());
    return nn::load_model(folder / "model");
  };
  CHECK(load("outside")->head() == nn::Head::ctc);  // its copy inside
  for (const std::string& shard : {"../outside"s, outside.string(), "below/../../outside"s}) {
    CHECK_ERROR(load(shard), "is not a plain file name in its folder");
  }
  for (const char* shard : {"", ".", ".."}) CHECK_ERROR(load(shard), folder / "model");
}

}  // namespace
}  // namespace encore::test
