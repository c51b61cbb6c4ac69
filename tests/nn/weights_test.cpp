#include <encore/nn/internal/files.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

std::string safetensors_bytes(const std::string& header, size_t data_bytes) {
  std::string bytes(8, 0);
  for (int i = 0; i < 8; ++i) bytes[i] = static_cast<char>(header.size() >> (8 * i));
  return bytes + header + std::string(data_bytes, 0);
}

TEST_CASE("safetensors keep every dtype, views, scalars and empty tensors") {
  const TemporaryFolder folder;
  TensorMap tensors{
      {"view", transpose(randn({2, 3}))}, {"scalar", scalar(2)}, {"empty é\"", zeros({0, 2})}};
  for (const DType dtype :
       {DType::boolean, DType::u8, DType::i32, DType::i64, DType::f16, DType::bf16}) {
    tensors[to_string(dtype)] = arange(3).to(dtype);
  }
  save_safetensors(folder / "all.safetensors", tensors);
  const TensorMap loaded = load_safetensors(folder / "all.safetensors");
  CHECK(loaded.size() == tensors.size());
  for (const auto& [name, value] : tensors) CHECK(same_bits(loaded.at(name), value));
}

TEST_CASE("a failed save leaves the old file") {
  const TemporaryFolder folder;
  const auto file = folder.write("kept.safetensors", "old");
  CHECK_ERROR(save_safetensors(file, {{"x", empty({2}, DType::f32, meta())}}), "meta");
  CHECK(internal::read_file(file) == "old");
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
  CHECK_ERROR(save_safetensors(folder / "no/such/folder", {}), "cannot write");
}

TEST_CASE("a damaged safetensors file is an error that names it") {
  const TemporaryFolder folder;
  const auto entry = [](const std::string& dtype, const std::string& shape,
                        const std::string& offsets) {
    return R"({"dtype": ")" + dtype + R"(", "shape": )" + shape + R"(, "data_offsets": )" +
           offsets + "}";
  };
  const auto one = [&](const std::string& text) {
    return safetensors_bytes(R"({"x": )" + text + "}", 8);
  };
  const std::string good = entry("F32", "[2]", "[0, 8]");
  const std::pair<std::string, const char*> files[]{
      {"", "is empty"},
      {"short", "cut short"},
      {std::string(16, '\xff'), "not a safetensors file"},
      {"version https://git-lfs.github.com/spec/v1", "git lfs pull"},
      {safetensors_bytes("{", 0), "not valid JSON"},
      {safetensors_bytes("[]", 0), "not an object"},
      {one("7"), "needs a dtype"},
      {one(entry("F32", "[4]", "[0, 16]")), "cut short"},
      {one(entry("F32", "[3]", "[0, 8]")), "do not hold"},
      {one(entry("F32", "[-2]", "[0, 8]")), "holds -2"},
      {one(entry("F32", "[4294967296, 4294967296]", "[0, 0]")), "more elements"},
      {one(entry("F32", "[2]", "[8, 0]")), "not a range"},
      {one(entry("F8_E4M3", "[8]", "[0, 8]")), "F8_E4M3"},
      {one(good + R"(, "y": )" + good), "share bytes"},
  };
  for (const auto& [bytes, cause] : files) {
    const auto file = folder.write("bad.safetensors", bytes);
    CHECK_ERROR(load_safetensors(file), cause);
    CHECK_ERROR(load_safetensors(file), "bad.safetensors");
  }
}

TEST_CASE("a module's weights save and load, and a file that does not fit changes nothing") {
  const TemporaryFolder folder;
  const nn::Linear source(3, 2);
  nn::save_weights(source, folder / "w.safetensors");
  nn::Linear target(3, 2);
  nn::load_weights(target, folder / "w.safetensors");
  CHECK(same_bits(target.weight, source.weight));
  CHECK(target.weight.requires_grad());

  save_safetensors(folder / "shape.safetensors", {{"weight", ones({2, 3})}, {"bias", ones({3})}});
  CHECK_ERROR(nn::load_weights(target, folder / "shape.safetensors"), "'bias' has shape [3]");
  save_safetensors(folder / "half.safetensors", {{"weight", ones({2, 3})}});
  CHECK_ERROR(nn::load_weights(target, folder / "half.safetensors"), "needs: bias");
  CHECK(same_bits(target.weight, source.weight));
}

TEST_CASE("a config gives defaults, and names a key of the wrong type") {
  const auto config = nn::Config::parse(R"({"n": 3, "null": null, "p": 1.5, "inner": {"on": true},
                                            "id2label": {"1": "b", "0": "a"}})",
                                        "c.json");
  CHECK(config.integer("n", 9) == 3);
  CHECK(config.integer("null", 9) == 9);
  CHECK(config.flag("inner.on", false));
  CHECK(config.labels() == std::vector<std::string>{"a", "b"});
  CHECK(nn::Config().labels().size() == 2);
  CHECK_ERROR(config.integer("p", 1), "c.json: p is 1.5");
  CHECK_ERROR(config.probability("p", 0), "from 0 to 1");
  CHECK_ERROR(config.flag("n", false), "true or false");
  CHECK_ERROR(nn::Config::parse("\xFF\xFE{", "c.json"), "c.json is in UTF-16");
  const auto python = nn::Config::parse(R"({"a": NaN, "b": -Infinity, "c": "\"NaN", "d": -1})");
  CHECK((python.is_null("a") && python.is_null("b") && python.number("d", 0) == -1));
  CHECK(python.text("c", "") == "\"NaN");
  CHECK_ERROR(nn::Config::parse("{,}", "c.json"), "c.json is not valid JSON");

  const nn::Config changed = config.with("inner.on=False").with("act=gelu").with("sizes=[1,2]");
  CHECK_FALSE(changed.flag("inner.on", true));
  CHECK(changed.text("act", "") == "gelu");
  CHECK_ERROR(changed.check_overrides_were_read(), "cannot set sizes");
  CHECK(changed.integers("sizes", {}) == std::vector<int64_t>{1, 2});
  CHECK(config.flag("inner.on", false));
  CHECK_ERROR(config.with("n.x=1"), "not an object");
}

}  // namespace
}  // namespace encore::test
