#include <random>

#include <encore/nn/internal/files.h>
#include <encore/nn/weights/internal/weight_files.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

namespace fs = std::filesystem;
using internal::read_file;
using namespace std::string_literals;

fs::path fixture(const std::string& name) { return data_path("nn/torch_files") / name; }

constexpr std::array view_files{"zip_views.bin", "old_views.bin", "zip64_views.bin",
                                "zip_lightning.ckpt", "old_lightning.ckpt"};

struct Files {
  TemporaryFolder folder;

  TensorMap load(const std::string& bytes) const {
    return load_torch_file(folder.write("weights.bin", bytes), cpu());
  }

  /// Loads a file of the non-zip form whose object is the pickle `body`, with no storages.
  TensorMap load_pickle(const std::string& body) const {
    const std::string real = read_file(fixture("old_views.bin"));
    return load(real.substr(0, real.find("\x80\2ccollections")) + body + ".].");
  }
};

std::string repeated(const std::string& part, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += part;
  return text;
}

TEST_CASE("ST3: a parameter with attributes loads as its tensor") {
  const TensorMap tensors = load_torch_file(fixture("zip_parameters.bin"), cpu());
  CHECK(tensors.at("weight").to_vector() == std::vector<float>{1, 2});
}

TEST_CASE_FIXTURE(Files, "WF4: both PyTorch forms give the logits of safetensors, unless cut") {
  const fs::path source = data_path("reference/cases/wav2vec2_old_names");
  const auto logits = [](const fs::path& path) {
    return (*nn::load_model(path))({.values = sin(reshape(arange(300), {1, 300}))}).logits;
  };
  folder.write("config.json", read_file(source / "config.json"));
  for (const char* name : {"zip_model.bin", "old_model.bin"}) {
    const std::string bytes = read_file(fixture(name));
    const fs::path file = folder.write("pytorch_model.bin", bytes);
    CHECK(same_bits(logits(folder.path()), logits(source)));
    folder.write("pytorch_model.bin", bytes.substr(0, bytes.size() / 2));
    CHECK_ERROR(logits(folder.path()), file.string() + ": it is damaged or cut short");
  }
}

TEST_CASE("a PyTorch file's views and dtypes are obeyed, in each container and protocol") {
  const TensorMap expected = load_safetensors(fixture("views.safetensors"), cpu());
  for (const std::string file : view_files) {
    const TensorMap tensors = load_torch_file(fixture(file), cpu());
    REQUIRE(tensors.size() == expected.size());
    for (const auto& [name, value] : expected) {
      const Tensor& actual = tensors.at(name);
      const bool same = actual.shape() == value.shape() && actual.dtype() == value.dtype() &&
                        same_bits(actual, value);
      const std::string place = message(file, ": ", name);
      CHECK_MESSAGE(same, place);
    }
    CHECK(tensors.at("tied").is(tensors.at("base")));
  }
  CHECK(TorchFile(fixture("zip_views.bin")).read("row").device() == default_device());
  CHECK(load_torch_file(fixture("zip_views.bin"), meta()).at("row").device() == meta());
}

TEST_CASE("a PyTorch type that encore lacks is an error only when it is read") {
  for (const char* name : {"zip_types.bin", "old_types.bin"}) {
    const TorchFile file(fixture(name));
    CHECK(file.entries().size() == 3);
    CHECK_VALUES(file.read("x"), 1, 1);
    CHECK_ERROR(file.read("int16"), "is torch.int16, which encore lacks");
    CHECK_ERROR(file.read("uint16"), "is torch.uint16, which encore lacks");
  }
}

TEST_CASE_FIXTURE(Files, "a Python object in a PyTorch file is refused by name") {
  for (const std::string name : {"zip_global.bin", "old_global.bin"}) {
    CHECK_ERROR(load_torch_file(fixture(name)),
                name + ": it refers to the Python object argparse.Namespace");
  }
  CHECK_ERROR(load_pickle("\x8c\4math\x8c\4sqrt\x93K\4\x85R"), "Python object math.sqrt");
}

TEST_CASE_FIXTURE(Files, "what cannot be read as a PyTorch state_dict is explained") {
  CHECK_ERROR(load_torch_file(fixture("compressed.bin")), "is compressed");
  CHECK_ERROR(load_torch_file(fixture("old_huge.bin")), "16 times the file's size");
  CHECK_ERROR(load_torch_file(fixture("old_negated.bin")), "resolve_neg");
  CHECK_ERROR(load_torch_file(fixture("old_nested.bin")), "is not a dict of tensors");
  CHECK_ERROR(load("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
  CHECK_ERROR(load("some text"), "is not a checkpoint");

  std::string bytes = read_file(fixture("old_views.bin"));
  bytes[bytes.find("QK\0"s) + 2] = 1;  // the first tensor's offset
  CHECK_ERROR(load(bytes), "tensor 'base' reaches outside its storage");
}

TEST_CASE_FIXTURE(Files, "a pickle cannot exhaust the stack or the memory") {
  CHECK(load_pickle("}").empty());
  CHECK_ERROR(load_pickle(")" + repeated("\x85", 200'000)), "is not a dict");    // nesting
  CHECK_ERROR(load_pickle("]" + repeated("q\1h\1\x86", 100)), "is not a dict");  // doubling
  CHECK_ERROR(load_pickle("]q\1h\1a"), "is not a dict");                         // a cycle
  CHECK(load_pickle("}r\xff\xff\xff\xff").empty());                              // a far memo key
  CHECK_ERROR(load_pickle("\x8d\0\0\0\0\0\0\0\x7f"s), "cut short");              // a huge text
  const std::string pairs = "](NN\x86q\2" + repeated("h\2", 2000) + "e\x85q\3";
  CHECK_ERROR(load_pickle("ccollections\nOrderedDict\nq\1" + pairs + repeated("h\1h\3R", 2100)),
              "instructions");
}

TEST_CASE_FIXTURE(Files, "a cut PyTorch file is an error, and a damaged one an error or a result") {
  std::mt19937 random(1);
  for (const char* name : view_files) {
    const std::string whole = read_file(fixture(name));
    for (size_t round = 0; round < 200; ++round) {
      const size_t size = round < 30 ? whole.size() - 1 - round : random() % whole.size();
      CHECK_ERROR(load(whole.substr(0, size)), "weights.bin: ");
      std::string bytes = whole;
      for (size_t flip = 0; flip <= round % 3; ++flip) {
        bytes[random() % bytes.size()] = static_cast<char>(random());
      }
      const std::string error = error_of([&] { load(bytes); });
      CHECK((error == "(no error)" || error.find("weights.bin: ") != std::string::npos));
    }
  }
}

TEST_CASE_FIXTURE(Files, "weights are recognised by content, and a folder prefers safetensors") {
  const auto count = [](const fs::path& path) { return internal::open_weights(path).size(); };
  const std::string three = read_file(fixture("zip_types.bin"));
  const std::string sixteen = read_file(fixture("views.safetensors"));
  CHECK(count(folder.write("a.safetensors", three)) == 3);
  CHECK(count(folder.write("b.ckpt", sixteen)) == 16);
  CHECK_ERROR(count(folder.path()), "has no model.safetensors or pytorch_model.bin");

  folder.write("1.bin", three);
  folder.write("2.bin", read_file(fixture("old_views.bin")));
  folder.write("pytorch_model.bin.index.json", R"({"weight_map": {"x": "1.bin", "row": "2.bin"}})");
  CHECK(count(folder.path()) == 19);
  folder.write("pytorch_model.bin", three);
  CHECK(count(folder.path()) == 3);
  folder.write("model.safetensors", sixteen);
  CHECK(count(folder.path()) == 16);
}

}  // namespace
}  // namespace encore::test
