// The zip form holds `TOP/data.pkl` and a `TOP/data/KEY` for each storage. The older form is five
// pickles (a magic number, a version, facts about the machine, the object, and the storages' keys),
// then each storage as an 8-byte count of elements and the elements.

#include <algorithm>

#include <encore/nn/weights/internal/torch_container.h>
#include <encore/nn/weights/internal/zip.h>

namespace encore::internal {
namespace {

constexpr std::string_view magic_number = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr int64_t old_form_version = 1001;

std::string head_of(ByteReader& file) {
  file.seek(0);
  return file.text(std::min<int64_t>(file.size(), 24));
}

bool is_zip(std::string_view head) { return head.starts_with("PK\3\4"); }

bool is_old_form(std::string_view head) {
  return head.starts_with('\x80') && head.find(magic_number) != std::string_view::npos;
}

[[noreturn]] void fail_big_endian() {
  fail("it was saved on a big-endian machine: save it again as safetensors");
}

TorchContents read_zip_form(ByteReader& file) {
  const ZipDirectory zip(file);
  const std::string pickle_name = zip.find_in_top_folder("data.pkl");
  if (pickle_name.empty()) {
    fail("it is a zip archive without a data.pkl, so not a PyTorch checkpoint: unpack it, and ",
         "give the weights inside");
  }
  const std::string top = pickle_name.substr(0, pickle_name.find('/'));
  if (zip.contains(top + "/byteorder")) {
    zip.open(file, top + "/byteorder");
    if (file.left() == 3 && file.text(3) == "big") fail_big_endian();
  }
  zip.open(file, pickle_name);
  TorchContents contents{state_dict_of(Pickle(file, is_torch_global).root()), {}};
  for (const auto& [name, view] : contents.views) {
    zip.open(file, message(top, "/data/", view.storage));
    contents.storages[view.storage] = {file.position(), file.left()};
  }
  return contents;
}

void read_preamble(ByteReader& file) {
  file.seek(0);
  const Pickle magic(file, is_torch_global);
  if (Pickle(file, is_torch_global).root().integer != old_form_version) {
    fail_damaged("its version is unknown");
  }
  const Pickle machine(file, is_torch_global);
  const PickleValue* little_endian = machine.root().find("little_endian");
  if (little_endian != nullptr && little_endian->integer == 0) fail_big_endian();
}

TorchContents read_old_form(ByteReader& file) {
  read_preamble(file);
  const Pickle object(file, is_torch_global);
  TorchContents contents{state_dict_of(object.root()), {}};
  // Storages outside the state_dict count too: each must be measured to find the next.
  std::map<std::string, int64_t> element_bytes;
  for (const PickleValue& value : object.values()) {
    if (value.kind != PickleValue::Kind::persistent) continue;
    const TorchStorage storage = storage_of(value);
    element_bytes.emplace(storage.key, storage.type->bytes);
  }
  const Pickle keys(file, is_torch_global);
  for (const PickleValue* key : keys.root().as_sequence()) {
    const auto storage = element_bytes.extract(key->as_name());
    if (storage.empty()) fail_damaged("it lists an unknown storage");
    int64_t bytes = 0;
    if (__builtin_mul_overflow(file.number(8), storage.mapped(), &bytes)) {
      fail_damaged("a storage is too large");
    }
    contents.storages[storage.key()] = {file.position(), bytes};
    file.skip(bytes);
  }
  if (!element_bytes.empty()) fail_damaged("a storage is missing");
  return contents;
}

}  // namespace

bool starts_as_torch_file(ByteReader& file) {
  const std::string head = head_of(file);
  return is_zip(head) || is_old_form(head);
}

TorchContents read_torch_contents(ByteReader& file) {
  const std::string head = head_of(file);
  if (is_zip(head)) return read_zip_form(file);
  if (is_old_form(head)) return read_old_form(file);
  fail("it is not a checkpoint that torch.save wrote, or is cut short: fetch it again");
}

}  // namespace encore::internal
