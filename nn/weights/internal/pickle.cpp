// A pickle is a program for a stack machine. Python's `pickletools` documents its instructions.

#include <map>
#include <utility>

#include <encore/nn/internal/limits.h>
#include <encore/nn/weights/internal/pickle.h>

namespace encore::internal {
namespace {

using Kind = PickleValue::Kind;
using Items = std::vector<const PickleValue*>;

constexpr std::string_view ordered_dict = "collections.OrderedDict";

// clang-format off
enum class Op : uint8_t {
  mark = '(', empty_tuple = ')', stop = '.', pop = '0', pop_mark = '1', binbytes = 'B',
  short_binbytes = 'C', binfloat = 'G', binint = 'J', binint1 = 'K', binint2 = 'M', none = 'N',
  binpersid = 'Q', reduce = 'R', binstring = 'T', short_binstring = 'U', binunicode = 'X',
  empty_list = ']', append = 'a', build = 'b', global = 'c', appends = 'e', binget = 'h',
  long_binget = 'j', binput = 'q', long_binput = 'r', setitem = 's', tuple = 't', setitems = 'u',
  empty_dict = '}', proto = 0x80, tuple1 = 0x85, tuple2, tuple3, newtrue, newfalse, long1, long4,
  short_binunicode, binunicode8, binbytes8, empty_set, additems, frozenset, stack_global = 0x93,
  memoize, frame, bytearray8
};
// clang-format on

[[noreturn]] void fail_too_large() {
  fail("its pickle is over ", limits::header_bytes, " bytes or ", limits::pickle_steps,
       " instructions: save the state_dict alone, or in shards");
}

class Machine {
 public:
  Machine(ByteReader& file, Pickle::GlobalFilter is_allowed, std::deque<PickleValue>& values)
      : file_(file), is_allowed_(is_allowed), values_(values), start_(file.position()) {}

  const PickleValue* run() {
    for (Op op = next(); op != Op::stop; op = next()) step(op);
    return pop();
  }

 private:
  Op next() {
    count_step();
    return static_cast<Op>(file_.number(1));
  }

  void count_step() {
    if (++steps_ > limits::pickle_steps || file_.position() - start_ > limits::header_bytes)
      fail_too_large();
  }

  void step(Op op) {
    // clang-format off
    switch (op) {
      case Op::proto: return check_protocol(file_.number(1));
      case Op::frame: file_.number(8); return;

      case Op::none: return push({});
      case Op::newtrue: return push({Kind::integer, 1});
      case Op::newfalse: return push({Kind::integer, 0});
      case Op::binint1: return push({Kind::integer, file_.number(1)});
      case Op::binint2: return push({Kind::integer, file_.number(2)});
      case Op::binint: return push_signed(4);
      case Op::long1: return push_signed(file_.number(1));
      case Op::long4: return push_signed(file_.number(4));
      case Op::binfloat: return push_opaque(8);
      case Op::short_binbytes: return push_opaque(file_.number(1));
      case Op::binbytes: return push_opaque(file_.number(4));
      case Op::binbytes8: case Op::bytearray8: return push_opaque(file_.number(8));
      case Op::short_binunicode: case Op::short_binstring: return push_text(file_.number(1));
      case Op::binunicode: case Op::binstring: return push_text(file_.number(4));
      case Op::binunicode8: return push_text(file_.number(8));

      case Op::empty_tuple: case Op::empty_list: case Op::empty_set: return push_sequence({});
      case Op::tuple1: return push_sequence(take(1));
      case Op::tuple2: return push_sequence(take(2));
      case Op::tuple3: return push_sequence(take(3));
      case Op::tuple: case Op::frozenset: return push_sequence(take_to_mark());
      case Op::empty_dict: return push({Kind::dict});
      case Op::append: return extend(Kind::sequence, take(1));
      case Op::appends: case Op::additems: return extend(Kind::sequence, take_to_mark());
      case Op::setitem: return extend(Kind::dict, take(2));
      case Op::setitems: return extend(Kind::dict, take_to_mark());

      case Op::mark: return marks_.push_back(stack_.size());
      case Op::pop: pop(); return;
      case Op::pop_mark: take_to_mark(); return;
      case Op::binput: return remember(file_.number(1));
      case Op::long_binput: return remember(file_.number(4));
      case Op::memoize: return remember(std::ssize(memo_));
      case Op::binget: return recall(file_.number(1));
      case Op::long_binget: return recall(file_.number(4));

      case Op::global: return global_from_lines();
      case Op::stack_global: return global_from_stack();
      case Op::reduce: return reduce();
      case Op::build: return drop_attributes();
      case Op::binpersid: return push({.kind = Kind::persistent, .items = take(1)});
      default: fail_damaged("unknown pickle instruction ", static_cast<int>(op));
    }
    // clang-format on
  }

  static void check_protocol(int64_t protocol) {
    if (protocol < 2 || protocol > 5) {
      fail("it uses pickle protocol ", protocol, ": save it with a pickle_protocol from 2 to 5");
    }
  }

  void push(PickleValue value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void push_sequence(Items items) { push({.kind = Kind::sequence, .items = std::move(items)}); }

  void push_opaque(int64_t bytes) {
    file_.skip(bytes);
    push({Kind::opaque});
  }

  void push_signed(int64_t bytes) {
    if (bytes > 8) return push_opaque(bytes);
    if (bytes == 0) return push({Kind::integer, 0});
    const int64_t spare_bits = 64 - 8 * bytes;
    push({Kind::integer, file_.number(static_cast<int>(bytes)) << spare_bits >> spare_bits});
  }

  void push_text(int64_t bytes) {
    const int64_t allowed = limits::header_bytes - (file_.position() - start_);
    if (bytes <= file_.left() && bytes > allowed) fail_too_large();
    push({.kind = Kind::text, .text = file_.text(bytes)});
  }

  /// Nothing beneath the latest mark can be reached.
  void require(size_t count) const {
    if (stack_.size() < (marks_.empty() ? 0 : marks_.back()) + count) {
      fail_damaged("a pickle instruction lacks its operands");
    }
  }

  PickleValue* top() const {
    require(1);
    return stack_.back();
  }

  const PickleValue* pop() { return take(1)[0]; }

  Items take(size_t count) {
    require(count);
    Items items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Items take_to_mark() {
    if (marks_.empty()) fail_damaged("a pickle instruction lacks its mark");
    Items items = take(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  void extend(Kind kind, const Items& items) {
    PickleValue* target = top();
    if (target->kind != kind || (kind == Kind::dict && items.size() % 2 != 0)) {
      fail_damaged("pickled items do not fit their container");
    }
    target->items.insert(target->items.end(), items.begin(), items.end());
  }

  void remember(int64_t key) { memo_[key] = top(); }

  void recall(int64_t key) {
    const auto known = memo_.find(key);
    if (known == memo_.end()) fail_damaged("the pickle refers to an object that it lacks");
    stack_.push_back(known->second);
  }

  std::string line() {
    std::string text;
    for (int64_t c = file_.number(1); c != '\n'; c = file_.number(1)) {
      if (std::ssize(text) == limits::name_bytes) fail_damaged("a global's name does not end");
      text += static_cast<char>(c);
    }
    return text;
  }

  void global_from_lines() {
    const std::string module = line();
    push_global(module, line());
  }

  void global_from_stack() {
    const Items parts = take(2);
    push_global(parts[0]->as_name(), parts[1]->as_name());
  }

  void push_global(const std::string& module, const std::string& name) {
    std::string full = message(module, '.', name);
    if (full != ordered_dict && !is_allowed_(full)) {
      fail("it refers to the Python object ", printable(full), ", and encore reads only tensors ",
           "and containers: if you trust it, load it in Python and save its state_dict alone");
    }
    push({.kind = Kind::global, .text = std::move(full)});
  }

  void reduce() {
    const Items parts = take(2);
    if (parts[0]->kind != Kind::global) fail_damaged("the pickle calls what is not a function");
    const Items& arguments = parts[1]->as_sequence();
    if (parts[0]->text != ordered_dict) return push({.kind = Kind::call, .items = parts});
    push({Kind::dict});
    if (arguments.empty()) return;
    // Python 2 passes the items as a list of pairs.
    for (const PickleValue* pair : arguments[0]->as_sequence()) {
      count_step();
      extend(Kind::dict, {&pair->at(0), &pair->at(1)});
    }
  }

  /// A state_dict has the attribute `_metadata`, which holds the versions of its modules.
  void drop_attributes() {
    pop();
    if (top()->kind != Kind::dict) fail_damaged("the pickle sets the state of what is not a dict");
  }

  ByteReader& file_;
  Pickle::GlobalFilter is_allowed_;
  std::deque<PickleValue>& values_;
  int64_t start_, steps_ = 0;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  std::map<int64_t, PickleValue*> memo_;
};

}  // namespace

int64_t PickleValue::as_count() const {
  if (kind != Kind::integer || integer < 0) fail_damaged("a size or offset is not a count");
  return integer;
}

const std::string& PickleValue::as_name() const {
  if (kind != Kind::text) fail_damaged("a name is not text");
  if (std::ssize(text) > limits::name_bytes) {
    fail("the name ", printable(text), "... is over ", limits::name_bytes,
         " bytes long: shorten it");
  }
  return text;
}

const Items& PickleValue::as_sequence() const {
  if (kind != Kind::sequence) fail_damaged("a tuple or list is missing");
  return items;
}

const PickleValue& PickleValue::at(size_t index) const {
  if (index >= as_sequence().size()) fail_damaged("a tuple is too short");
  return *items[index];
}

const PickleValue* PickleValue::find(std::string_view key) const {
  for (size_t end = kind == Kind::dict ? items.size() : 0; end > 0; end -= 2) {
    if (items[end - 2]->kind == Kind::text && items[end - 2]->text == key) return items[end - 1];
  }
  return nullptr;
}

Pickle::Pickle(ByteReader& file, GlobalFilter is_allowed)
    : root_(Machine(file, is_allowed, values_).run()) {}

}  // namespace encore::internal
