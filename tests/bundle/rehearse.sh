#!/usr/bin/env bash
# Rehearses a bundle without a GPU, in a folder outside the checkout: the first command, and a
# rebuild. python3 must have PyTorch and transformers. The results are left in BUNDLE/../rehearsal.
#   rehearse.sh BUNDLE
set -euo pipefail

checkout=$(cd "$(dirname "$0")/../.." && pwd)
OUT=$(realpath "$1/..")/rehearsal
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$1" "$work/bundle"
rm -rf "$OUT"
cd "$work"
export OUT XDG_CACHE_HOME=$work/cache

run() { bundle/run --rehearse "$@"; }

# expect WHAT COMMAND...
expect() {
  "${@:2}" || {
    echo "error: expected that $1" >&2
    exit 1
  }
  echo "ok: $1"
}
fails() { ! "$@"; }

# The files that the program loads and that match a pattern.
# shellcheck disable=SC2016
loaded() { run exec sh -c 'ldd "$(command -v encore)"' | awk -v name="$1" '$1 ~ name {print $3}'; }
# Whether the machine code of the softmax kernels that the program loads has this text.
softmax_has() {
  local code
  code=$(cuobjdump --dump-sass "$(loaded softmax)") || exit 1
  [[ $code == *"$1"* ]]
}
# says TEXT COMMAND...
says() { [[ $("${@:2}" 2>&1) == *"$1"* ]]; }

run first
expect "the program loads nothing from the checkout" fails says "$checkout/" loaded .

for tracer in cache/encore/bundle-*/lib/libencore_kernel_trace.so; do
  [[ -f $tracer ]] || continue
  start_trace='import ctypes, sys; ctypes.CDLL(sys.argv[1]).InitializeInjection()'
  ENCORE_KERNEL_TRACE=trace run exec python3 -c "$start_trace" "$work/$tracer"
  expect "the profile's library loads, though CUPTI refuses to start without a GPU" test -f trace
done

# Only these parts of a checkout matter to a rebuild.
mkdir edited
(cd "$checkout" && cp -r --parents core cuda tests/cuda "$work/edited")
rebuild() { run rebuild --from edited ARCH=sm_90; }
expect "an unedited checkout changes nothing" says "changed: nothing" rebuild
expect "the kernel does not have the edit yet" fails softmax_has 0x5eed1234

# The first kernel of the file gets a new first statement.
sed -z -i 's/__global__[^{]*{/&\n  if (blockIdx.x == 0x5eed1234) __trap();/' \
  edited/cuda/kernels/softmax.cu
cat >edited/cuda/kernels/rehearsal.cu <<'CODE'
__global__ void rehearsal_kernel(int* x) { *x = 1; }
const char* rehearsal_text() { return "the new file has arrived"; }
CODE
cat >>edited/cuda/libraries/matmul.cpp <<'CODE'
#include <cstdio>
const char* rehearsal_text();
[[maybe_unused]] static const int rehearsal = std::fprintf(stderr, "%s\n", rehearsal_text());
CODE
start=$SECONDS
rebuild
expect "the rebuild took under two minutes" test $((SECONDS - start)) -lt 120
expect "it compiled three files" test "$(grep -c '^nvcc .* -c ' "$OUT/log.txt")" = 3
expect "the kernel's machine code has the edit" softmax_has 0x5eed1234
for program in encore encore-tests encore-tests-cuda; do
  expect "$program runs the edited library call, which calls the new file" \
    says "the new file has arrived" run exec "$program" --version
done
expect "the program still transcribes" run exec encore transcribe \
  cache/encore/bundle-*/tests/reference/nemo/{parakeet,a.wav} --device cpu

rm edited/cuda/kernels/rehearsal.cu
expect "a function that is no longer defined is an error" says "undefined symbol" rebuild
echo "the rehearsal passed in $SECONDS s"
