// Loads, stores, atomics and asynchronous copies.

#include <algorithm>
#include <cstring>

#include <encore/core/error.h>
#include <encore/tests/cuda_ptx/opcodes.h>
#include <encore/tests/cuda_ptx/spaces.h>

namespace encore::cuda_ptx {
namespace {

template <class T>
T value_at(const char* place, int index = 0) {
  T value;
  std::memcpy(&value, place + index * sizeof(T), sizeof value);
  return value;
}

template <class T, int Count>
void load(Warp& warp, const Instruction& in, Mask mask) {
  Slot values[Count][slots_of<T>];
  // Most loads of parameters are of this kind.
  const bool is_uniform = (in.constant >> Count & 1) != 0 && in.space != Space::local;
  const auto places =
      warp.spaces->locate(warp, in, Count, in.space, Count * sizeof(T), is_uniform ? 1 : mask);
  const auto fetch = [&](int lane, const char* place) {
    for (int i = 0; i < Count; ++i) put(values[i], lane, value_at<T>(place, i));
  };
  if (is_uniform) {
    for (int lane = 0; lane < warp_size; ++lane) fetch(lane, places[0]);
  } else {
    for_lanes(mask, [&](int lane) { fetch(lane, places[lane]); });
  }
  for (int i = 0; i < Count; ++i) warp.write<T>(in, i, values[i], mask);
}

template <class T, int Count>
void store(Warp& warp, const Instruction& in, Mask mask) {
  const auto places = warp.spaces->locate(warp, in, 0, in.space, Count * sizeof(T), mask);
  for (int i = 0; i < Count; ++i) {
    const Slot* values = warp.read(in, 2 + i);
    for_lanes(mask, [&](int lane) {
      const T value = get<T>(values, lane);
      std::memcpy(places[lane] + i * sizeof(T), &value, sizeof value);
    });
  }
}

template <class T, int Count>
void add_vector(Opcodes& table, const std::string& type) {
  const std::string end = Count == 1 ? type : ".v" + std::to_string(Count) + type;
  table.add("ld" + end, {load<T, Count>, Count, 2});
  table.add("st" + end, {store<T, Count>, 0, 2 + Count});
}

template <class T>
void add_accesses(Opcodes& table, const std::string& type = suffix<T>()) {
  add_vector<T, 1>(table, type);
  add_vector<T, 2>(table, type);
  if constexpr (sizeof(T) < 8) add_vector<T, 4>(table, type);
}

/// `atom`, which gives the old value. Lanes take their turns in order.
template <class T, class Update>
void add_atomic(Opcodes& table, const std::string& name, Update /*update*/) {
  const Handler run = [](Warp& warp, const Instruction& in, Mask mask) {
    const auto places = warp.spaces->locate(warp, in, 1, in.space, sizeof(T), mask);
    Slot old[slots_of<T>]{};
    for_lanes(mask, [&](int lane) {
      put(old, lane, value_at<T>(places[lane]));
      const T updated = Update{}(get<T>(old, lane), get<T>(warp.read(in, 3), lane));
      std::memcpy(places[lane], &updated, sizeof updated);
    });
    warp.write<T>(in, 0, old, mask);
  };
  table.add("atom." + name + suffix<T>(), {run, 1, 3});
}

/// Its operands are the destination, the source, the bytes to write, and how many of them to read.
template <bool SkipsFirstCache>
void start_copy(Warp& warp, const Instruction& in, Mask mask) {
  const int bytes = get<int>(warp.read(in, 4), 0);
  if (bytes != 16 && (SkipsFirstCache || (bytes != 4 && bytes != 8)))
    fail("this cp.async cannot copy ", bytes, " bytes");
  const Slot& wanted = *warp.read(in, 5);
  const Mask reads = mask & mask_of(wanted);
  const auto to = warp.spaces->locate(warp, in, 0, Space::shared, bytes, mask);
  std::array<char*, warp_size> from{};
  if (reads != 0) from = warp.spaces->locate(warp, in, 2, Space::global, bytes, reads);
  for_lanes(mask, [&](int lane) {
    if (wanted[lane] > static_cast<u32>(bytes)) fail("cp.async reads more bytes than it writes");
    Copy& copy = warp.copies.emplace_back(Copy{to[lane], {}, bytes, lane});
    std::copy_n(from[lane], wanted[lane], copy.data.data());
    std::fill_n(to[lane], bytes, static_cast<char>(poison));
  });
}

void finish_copies(Warp& warp, Mask mask, int least_age) {
  std::erase_if(warp.copies, [&](const Copy& copy) {
    const bool arrives = (mask & lane_bits[copy.lane]) != 0 && copy.age >= least_age;
    if (arrives) std::memcpy(copy.to, copy.data.data(), copy.bytes);
    return arrives;
  });
}

void wait_for_all(Warp& warp, const Instruction& /*in*/, Mask mask) {
  finish_copies(warp, mask, 0);
}

void wait_for_group(Warp& warp, const Instruction& in, Mask mask) {
  finish_copies(warp, mask, get<int>(warp.read(in, 0), 0) + 1);
}

void commit_group(Warp& warp, const Instruction& /*in*/, Mask mask) {
  for (Copy& copy : warp.copies) copy.age += static_cast<int>(mask >> copy.lane & 1);
}

template <bool ToGeneric>
void convert_address(Warp& warp, const Instruction& in, Mask mask) {
  const u64 offset = in.space == Space::global ? 0 : ToGeneric ? generic_offset : -generic_offset;
  Slot result[2];
  for (int lane = 0; lane < warp_size; ++lane)
    put(result, lane, get<u64>(warp.read(in, 1), lane) + offset);
  warp.write<u64>(in, 0, result, mask);
}

}  // namespace

void add_memory_opcodes(Opcodes& table) {
  [&]<class... T>(Types<T...>) {
    (add_accesses<T>(table), ...);
  }(Types<u8, s8, u16, s16, u32, s32, u64>{});
  add_accesses<u64>(table, ".s64");
  add_accesses<u32>(table, ".f32");
  add_accesses<u64>(table, ".f64");
  table.add("cvta.u64", {convert_address<true>, 1, 1});
  table.add("cvta.to.u64", {convert_address<false>, 1, 1});

  add_atomic<u32>(table, "add", [](u32 old, u32 b) { return old + b; });
  add_atomic<u64>(table, "add", [](u64 old, u64 b) { return old + b; });
  add_atomic<u32>(table, "inc", [](u32 old, u32 last) { return old >= last ? 0 : old + 1; });
  // One warp runs at a time, so every write is seen at once.
  for (const char* fence : {"membar.gl", "membar.cta", "fence.sc.gpu", "fence.acq_rel.gpu"})
    table.add(fence, {[](Warp&, const Instruction&, Mask) {}, 0, 0});

  table.add("cp.async.ca.shared.global", {start_copy<false>, 0, 6});
  table.add("cp.async.cg.shared.global", {start_copy<true>, 0, 6});
  table.add("cp.async.commit_group", {commit_group, 0, 0});
  table.add("cp.async.wait_group", {wait_for_group, 0, 1});
  table.add("cp.async.wait_all", {wait_for_all, 0, 0});
}

}  // namespace encore::cuda_ptx
