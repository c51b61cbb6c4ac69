// Control flow, counting and faults, on small programs in PTX.

#include <encore/tests/cuda_host/thread_order.h>
#include <encore/tests/cuda_ptx/snippet.h>
#include <encore/tests/support/support.h>

namespace encore::test {
namespace {

using cuda_ptx::poison;

TEST_CASE("ptx: lanes meet again after a branch, wherever its arms stand in the text") {
  const Snippet run(R"(
            setp.lt.u32 %p0, %r0, 5;
            @%p0 bra arm;
            mov.u32 %r2, 1;
    join:   shfl.sync.bfly.b32 %r1, %r2, 4, 31, -1;
            bra done;
    arm:    mov.u32 %r2, 2;
            bra join;
    done:)");
  CHECK(run.gives([](uint32_t lane) { return (lane ^ 4) < 5 ? 2U : 1U; }));
  CHECK(run.instructions == 7);
}

TEST_CASE("ptx: lanes meet again after each round of a loop, and after its last") {
  const Snippet run(R"(
            mov.u32 %r1, 0;
            mov.u32 %r2, 0;
            and.b32 %r3, %r0, 3;
            bra head;
    after:  bar.warp.sync -1;
            bra done;
    head:   setp.gt.u32 %p0, %r2, %r3;
            @%p0 bra after;
            add.u32 %r2, %r2, 1;
            setp.lt.u32 %p1, %r0, 16;
            @%p1 bra head;
            add.u32 %r1, %r1, %r2;
            bra head;
    done:)");
  CHECK(
      run.gives([](uint32_t lane) { return lane < 16 ? 0 : (lane % 4 + 1) * (lane % 4 + 2) / 2; }));
  CHECK(run.instructions == 4 + 4 * 7 + 2 + 2);
}

TEST_CASE("ptx: what was never written is poison") {
  const auto all_poison = [](uint32_t) { return poison; };
  CHECK(Snippet("mov.u32 %r2, 3; mov.u32 %r1, %r3;").gives(all_poison));
  CHECK(Snippet("ld.shared.u32 %r1, [tile+8];").gives(all_poison));
  CHECK(Snippet("setp.eq.u32 %p0, %r0, 3; @%p0 mov.u32 %r1, 9;").gives([](uint32_t lane) {
    return lane == 3 ? 9 : poison;
  }));
}

TEST_CASE("ptx: a copy arrives at the wait for its group, and no sooner") {
  const auto found = [](const char* wait, const char* place) {
    return Snippet(message(R"(
      st.global.u32 [results], 5;
      st.shared.v2.u32 [tile], {1, 1};
      cp.async.ca.shared.global [tile], [results], 4;
      cp.async.commit_group;
      cp.async.ca.shared.global [tile+4], [results], 4, 0;
      cp.async.commit_group;)",
                           wait, "ld.shared.u32 %r1, ", place, ";"))
        .results[0];
  };
  CHECK(found("", "[tile]") == poison);
  CHECK(found("cp.async.wait_group 1;", "[tile]") == 5);
  CHECK(found("cp.async.wait_group 1;", "[tile+4]") == poison);
  CHECK(found("cp.async.wait_all;", "[tile+4]") == 0);
}

TEST_CASE("ptx: a missing barrier shows in one order of the warps") {
  const auto last_thread_sees = [](const char* order, const char* barrier) {
    const ThreadOrder scope(order);
    const char* store = "setp.eq.u32 %p0, %r0, 0; @%p0 st.shared.u32 [tile], 7;";
    return Snippet(message(store, barrier, "ld.shared.u32 %r1, [tile];"), 64).results[63];
  };
  CHECK(last_thread_sees("forward", "") == 7);
  CHECK(last_thread_sees("reversed", "") == poison);
  CHECK(last_thread_sees("reversed", "bar.sync 0;") == 7);
}

TEST_CASE("ptx: a bad address is a fault") {
  const auto at_stride = [](int stride) {
    return message("mad.lo.u32 %r2, %r0, ", stride, ", tile; st.shared.u32 [%r2], 0;");
  };
  CHECK_NOTHROW(Snippet(at_stride(4)));
  CHECK_ERROR(Snippet(at_stride(8)), "4 bytes at 128 in the 128 of tile");
  CHECK_ERROR(Snippet(at_stride(2)), "misaligned address for 4 bytes, at `st.shared.u32");
  CHECK_ERROR(Snippet("ld.shared.v2.u32 {%r1, %r2}, [tile+4];"), "misaligned");
  CHECK_ERROR(Snippet("ld.shared.u32 %r1, [other+-4];"), "out of bounds");
  CHECK_ERROR(Snippet("ld.u32 %r1, [tile];"), "no device allocation");
  CHECK_NOTHROW(Snippet("cvta.shared.u64 %rd1, tile; ld.u32 %r1, [%rd1];"));
  CHECK_ERROR(Snippet("cvta.shared.u64 %rd1, tile; ld.shared.u32 %r1, [%rd1];"), "no shared");
  const int on_host = 0;
  CHECK_ERROR(Snippet(message("ld.global.u32 %r1, [", reinterpret_cast<uintptr_t>(&on_host), "];")),
              "no device allocation");
}

TEST_CASE("ptx: it is a fault for lanes to miss what they must do together") {
  const auto skipped_from = [](int thread, const char* instruction, unsigned threads = 32) {
    return Snippet(
        message("setp.ge.u32 %p0, %r0, ", thread, "; @%p0 bra done;", instruction, "; done:"),
        threads);
  };
  CHECK_ERROR(skipped_from(31, "bar.sync 0"), "only 31 lanes reach a barrier");
  CHECK_ERROR(skipped_from(32, "bar.sync 0", 64), "some warps miss a barrier");
  CHECK_ERROR(skipped_from(16, "shfl.sync.bfly.b32 %r1, %r0, 1, 31, -1"), "lane 16 is in the mask");
  CHECK_NOTHROW(skipped_from(16, "shfl.sync.bfly.b32 %r1, %r0, 1, 31, 0xFFFF"));
  CHECK_ERROR(skipped_from(8, "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r1}, [tile]"), "only 8");
  CHECK_ERROR(skipped_from(8,
                           "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%r1, %r2, %r3, %r4},"
                           "{0, 0, 0, 0}, {0, 0}, {0, 0, 0, 0}"),
              "only 8");
  CHECK_ERROR(Snippet("", 96), "launch bounds allow 64");
}

TEST_CASE("ptx: what the interpreter does not know is an error that names it") {
  CHECK_ERROR(Snippet("sad.u32 %r1, 1, 2, 3;"), "unknown instruction `sad.u32`");
  CHECK_ERROR(Snippet("add.sat.s32 %r1, 1, 2;"), "unknown instruction `add.sat.s32`");
  CHECK_ERROR(Snippet("add.s32 %r1, 1, 2, 3;"), "unknown operands for `add.s32`");
  CHECK_ERROR(Snippet("mov.u32 %r1, %clock;"), "unknown operand `%clock`");
}

}  // namespace
}  // namespace encore::test
