#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <encore/autograd/internal/node.h>

// What the tape saves for backward, under every policy.
//
// A *claim* says that a backward or a replay has yet to read a value. A claimed value is held or
// missing, and one without claims is let go. While a value is missing, the replay that will make it
// is *due*, and claims its own inputs. So whatever a missing value needs stays for just as long as
// it is needed. Policies only choose which values are held: see `keep/`.

namespace encore::internal {

class Course;
class Pool;

/// The storage of a tensor that backward or a replay reads. Each reader has its own layout for it.
struct Value : std::enable_shared_from_this<Value> {
  /// The storage, whoever holds it. Null if it is gone, or was overwritten.
  std::shared_ptr<Storage> find() const;
  bool is_ready() const { return held && held->version() == version; }

  std::shared_ptr<Storage> held;
  std::weak_ptr<Storage> storage;
  uint64_t version = 0;
  /// How to make it again. Null if there is no way, or its node is used up.
  Recipe* maker = nullptr;
  int32_t claims = 0;
  bool is_missing = false;
  /// It lasts for one backward pass, whose own claims are all that it has.
  bool is_of_pass = false;
  /// The reads that rebuilds under way have yet to make of it, and whether one of them made it.
  int32_t reads_due = 0;
  bool is_fresh = false;

  /// Set if a budget may drop it. Its lock then guards the value, and the rest is for its choices.
  Pool* pool = nullptr;
  /// Zero for a view of what is pinned, since dropping that frees nothing.
  int64_t bytes = 0;
  /// Rises with each value of the pool.
  int64_t order = 0;
  size_t place_in_pool = 0;
  /// As in `ValueInfo`. Set by a `Course`.
  int64_t id = -1;
  /// The recipes that make other values from it.
  std::vector<Recipe*> readers;
  /// The op of the last of those that is near. It belongs to the cuts before that op.
  int64_t reach = 0;
  /// What the cuts add to its price, in usual prices.
  double surcharge = 0;
  /// What the regions around it would do.
  enum class Hint : uint8_t { none, drop, keep } hint = Hint::none;
  bool is_read_by_backward = false, is_favoured = false, was_rebuilt = false;
  /// One of its claims is no reader's, but a budget's or a plan's, which wants it at hand.
  bool has_extra_claim = false;
  /// A plan says when it is held. While it is unwanted, that is only until a rebuild has read it.
  bool is_planned = false, is_unwanted = false;
};

/// Whether a backward or a due replay will read it.
inline bool is_needed(const Value& value) { return value.claims > (value.has_extra_claim ? 1 : 0); }

/// How far along a pool's tape a recipe is. The totals include its own.
struct Place {
  int64_t op = 0, effort = 0;
  /// Of the values that backward reads.
  int64_t values = 0, bytes = 0;
};

/// A node's op as a way to make its outputs again, from the values of its inputs.
struct Recipe {
  bool is_due() const { return missing_outputs > 0; }

  Node& node;
  /// Null for an input that is absent, or pinned by its edge.
  SmallVector<Value*> inputs{}, outputs{};
  int32_t missing_outputs = 0;
  /// A pin that it needs was given up, so it cannot be replayed.
  bool has_lost_input = false;

  /// As for a value.
  Pool* pool = nullptr;
  /// What its node's backward claims.
  SmallVector<Value*> read{};
  /// The inputs that are among `SparePins`.
  std::vector<size_t> spare_pins{};
  /// The cost of a replay: its FLOPs, and a little for what it writes.
  int64_t effort = 0;
  /// Its neighbours among the pool's recipes, and the bytes of the cut between it and the next.
  Recipe *previous = nullptr, *next = nullptr;
  Place place{};
  int64_t cut_bytes = 0;
  /// A plan may replay it, so its pins are not spare.
  bool is_relied_on = false;
  /// Set if its step follows a plan, or is written down for one.
  std::shared_ptr<Course> course{};
  uint64_t last_visit = 0;
};

/// A value that is held for as long as its one reader lives. It has no maker and needs no claims.
std::shared_ptr<Value> pin(const Tensor& x);

/// Adds a claim to each value that is not null, or with a `step` of -1 takes one away.
void add_claims(std::span<Value* const> values, int32_t step);
void set_extra_claim(Value& value, bool has_one);
/// Holds it or lets it go, after a change to what it is wanted for.
void settle(Value& value);
/// Lets go of a held value, which then is missing.
void drop(Value& value);
/// Holds a missing value again.
void restore(Value& value, const Tensor& rebuilt);

}  // namespace encore::internal
