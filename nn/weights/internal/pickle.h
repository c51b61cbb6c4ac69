#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include <encore/nn/internal/byte_reader.h>

namespace encore::internal {

/// A pickled object, as inert data. Values may share parts and form cycles.
struct PickleValue {
  enum class Kind : uint8_t {
    none,
    integer,     ///< or a bool
    text,        ///< a str
    opaque,      ///< a float, bytes or an integer beyond 64 bits, whose value is dropped
    sequence,    ///< a tuple, list or set
    dict,        ///< `items` holds keys and values in turn
    global,      ///< `text` is `module.name`
    call,        ///< a call that was never made; `items` holds the global and the arguments' tuple
    persistent,  ///< a reference to data outside the pickle; `items` holds its id
  };

  Kind kind = Kind::none;
  int64_t integer = 0;
  std::string text{};
  std::vector<const PickleValue*> items{};

  // Each of these is an error for a value of another kind.
  int64_t as_count() const;
  /// Names are short, so a pickle cannot multiply a long text by referring to it many times.
  const std::string& as_name() const;
  const std::vector<const PickleValue*>& as_sequence() const;
  /// An item of a sequence.
  const PickleValue& at(size_t index) const;

  /// A dict's value for a text key; null if there is none.
  const PickleValue* find(std::string_view key) const;
};

/// One pickle of protocol 2 to 5. Nothing in it is executed. An `OrderedDict` becomes a dict
/// without its attributes, and any other global that `is_allowed` refuses is an error.
class Pickle {
 public:
  using GlobalFilter = bool (*)(std::string_view name);

  /// Leaves `file` just past the pickle.
  Pickle(ByteReader& file, GlobalFilter is_allowed);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }
  const std::deque<PickleValue>& values() const { return values_; }

 private:
  /// The sole owner, so that no depth of nesting makes destruction recurse.
  std::deque<PickleValue> values_;
  const PickleValue* root_;
};

}  // namespace encore::internal
