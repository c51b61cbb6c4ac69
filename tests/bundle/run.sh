#!/usr/bin/env bash
# One stage of the checks that need a GPU. The machine needs CUDA, PyTorch and transformers.
#   run tests | run sanitizer [memcheck|racecheck|initcheck|synccheck] | run timings
# The log also goes to $OUT, if that names a folder. ENCORE_TEST_DEVICE=cpu rehearses without a GPU.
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

# Each stage stops itself short of ten minutes, and runs all of its parts even if one fails.
deadline=570
failed=0
part() {
  echo "=== $*"
  timeout "$((deadline > SECONDS ? deadline - SECONDS : 1))" "$@" || {
    echo "=== FAILED with status $?"
    failed=1
  }
}

stage() {
  case ${1:-} in
    tests)
      part bin/encore-tests --test-suite-exclude=deep
      part python3 tests/cli/program_test.py
      [[ $ENCORE_TEST_DEVICE == cpu ]] || part bin/encore-tests-cuda
      ;;
    sanitizer)
      # With the cache, an overrun would land in a neighbouring block unseen.
      export ENCORE_NO_CACHE=1
      for tool in ${2:-memcheck racecheck initcheck synccheck}; do
        part compute-sanitizer --tool "$tool" --error-exitcode 1 \
          bin/encore-tests --test-case='every kernel matches*,the reference cases*'
      done
      ;;
    timings)
      local workload=wav2vec2-base-gpu
      [[ $ENCORE_TEST_DEVICE != cpu ]] || workload=wav2vec2-base
      part bin/encore-bench --benchmark_min_time=0.2
      part python3 tests/bench/beside_torch.py "$ENCORE" --device "$ENCORE_TEST_DEVICE" \
        --workload "$workload" --rounds 2
      ;;
    *)
      sed -n '2,4s/^# //p' "$here/run" >&2
      return 2
      ;;
  esac
  return "$failed"
}

stage "$@" 2>&1 | tee "$logs/${1:-usage}.log"
