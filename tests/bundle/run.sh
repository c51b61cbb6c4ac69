#!/usr/bin/env bash
# The checks that need a GPU. The machine needs CUDA, PyTorch and transformers.
#   run all | tests | sanitizer [TOOL...] | kernels | workloads [NAME...]
# Logs and Markdown tables go to $OUT, or beside this file. A single stage stops itself short of ten
# minutes. ENCORE_TEST_DEVICE=cpu rehearses without a GPU.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
logs=$(realpath "${OUT:-$here}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
tar -xzf "$here/files.tar.gz"
export ENCORE=$PWD/bin/encore ENCORE_TEST_DATA=$PWD/tests
export ENCORE_TEST_DEVICE=${ENCORE_TEST_DEVICE:-cuda}

# Where the toolkit lacks cuBLAS or cuDNN, PyTorch's copies serve.
torch_libraries=$(python3 -c '
import glob, sys
print(":".join(folder for path in sys.path for folder in glob.glob(path + "/nvidia/*/lib")))')
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$torch_libraries

deadline=570
steps=(--step train)
failed=0
# A stage runs all of its parts even if one fails.
part() {
  echo "=== $*" >&2
  timeout "$((deadline > SECONDS ? deadline - SECONDS : 1))" "$@" || {
    echo "=== FAILED with status $?" >&2
    failed=1
  }
}

on_gpu() { [[ $ENCORE_TEST_DEVICE != cpu ]]; }

run_tests() {
  if on_gpu; then
    part bin/encore-tests-cuda --test-case='cuda instructions:*'
    # With a wrong instruction, the other results would mean nothing.
    ((failed == 0)) || exit 1
    part bin/encore-tests-cuda --test-case-exclude='cuda instructions:*'
    part bin/encore-tests --test-suite-exclude=deep
  else
    part bin/encore-tests-cuda --test-case='cuda libraries:*'
    part bin/encore-tests --test-suite-exclude=deep,large
  fi
  part python3 -B -m unittest discover --start-directory tests/cli --pattern '*_test.py'
}

run_sanitizer() {
  (($# > 0)) || set -- memcheck racecheck initcheck synccheck
  local tool under
  for tool; do
    # With the cache, an overrun would land in a neighbouring block unseen.
    under=(env ENCORE_NO_CACHE=1 compute-sanitizer --tool "$tool" --error-exitcode 1)
    part "${under[@]}" bin/encore-tests-cuda --test-case='cuda instructions:*,cuda kernels:*'
    part "${under[@]}" bin/encore-tests --test-case='every kernel matches*,the reference cases*'
  done
}

time_kernels() {
  part bin/encore-kernel-times "$ENCORE_TEST_DEVICE" >"$logs/kernels.md"
  cat "$logs/kernels.md"
}

# One at a time, so that the tables so far outlast the deadline.
time_workloads() {
  local name names=("$@") flags=(--autocast bf16 --steps 10 --compile)
  if ! on_gpu; then
    flags=(--rounds 1)
    (($# > 0)) || names=(wav2vec2-base)
  elif (($# == 0)); then
    mapfile -t names < <(grep -o '"[^"]*-gpu"' tests/bench/workloads.json | tr -d '"')
  fi
  for name in "${names[@]}"; do
    part python3 tests/bench/beside_torch.py "$ENCORE" --device "$ENCORE_TEST_DEVICE" \
      --workload "$name" "${steps[@]}" "${flags[@]}" >table.md
    tee -a "$logs/workloads.md" <table.md
  done
}

stage() {
  case ${1:-} in
    all)
      deadline=86400
      steps=()
      rm -f "$logs/workloads.md"
      run_tests
      time_kernels
      time_workloads
      if on_gpu; then run_sanitizer; fi
      ;;
    tests) run_tests ;;
    sanitizer) run_sanitizer "${@:2}" ;;
    kernels) time_kernels ;;
    workloads) time_workloads "${@:2}" ;;
    *)
      sed -n '2,5s/^# //p' "$here/run" >&2
      return 2
      ;;
  esac
  return "$failed"
}

stage "$@" 2>&1 | tee "$logs/${1:-usage}.log"
