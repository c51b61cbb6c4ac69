# shellcheck shell=bash disable=SC2154
# The steps of `./dev release-check`, which sources this file. See
# docs/maintainers/development.md.

steps=(g++ clang++ fetch-content headers bare-root few-packages random-programs threads kernel-races
  ptx-speech offloading sanitize)
export CI=true  # warnings are errors

has_nvcc() {
  PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v nvcc >/dev/null
}

# Sets `cuda_settings` to the values of ENCORE_CUDA that can be built here.
choose_cuda_settings() {
  cuda_settings=(OFF)
  if has_nvcc; then cuda_settings+=(ON); else left_out+=("$step with CUDA: there is no nvcc"); fi
}

# build_with COMPILER CUDA_SETTING TARGET...: one folder serves both settings, which share most objects.
build_with() {
  local compiler=$1
  # Under the name that CMake prefers, it shares ccache's objects with ./dev test.
  [[ $(command -v "$compiler") -ef $(command -v c++) ]] && compiler=c++
  CXX=$compiler configure "$build-$1" -DENCORE_CUDA="$2" -DENCORE_TESTS=ON
  cmake --build "$build-$1" --parallel "$jobs" --target "${@:3}"
}

check_packages() {
  choose_cuda_settings
  for cuda in "${cuda_settings[@]}"; do
    build_with "$1" "$cuda" encore_program
    CXX=$1 "$root/tests/link/packaged.sh" "$build-$1" "$cuda"
  done
}

step_g++() { check_packages g++; }

step_clang++() {
  install_packages clang
  check_packages clang++
  build_with clang++ OFF encore-tests encore-tests-io encore_program
  run_tests "$build-clang++" --tests-regex '^(cpu|cpu\.(baseline|avx2|without-avx)|io|program)$'
}

step_fetch-content() {
  install_packages clang
  choose_cuda_settings
  local -x CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_BUILD_PARALLEL_LEVEL=$jobs
  CXX=g++ CMAKE_GENERATOR='Unix Makefiles' "$root/tests/link/fetched.sh" '' "${cuda_settings[@]}"
  CXX=clang++ CMAKE_GENERATOR=Ninja "$root/tests/link/fetched.sh" Debug "${cuda_settings[@]}"
}

step_headers() {
  build_with g++ OFF encore_program
  CXX=g++ "$root/tests/link/headers.sh" "$build-g++"
}

in_bare_root() {
  local sudo=()
  install_packages debootstrap
  ((EUID == 0)) || sudo=(sudo --preserve-env)
  "${sudo[@]}" "$root/tests/release/in_bare_root.sh" "$1" \
    "${ENCORE_SHARE_CCACHE:+$(ccache --get-config cache_dir)}"
}

step_bare-root() { in_bare_root './dev run; ./dev test'; }

step_few-packages() {
  in_bare_root 'apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
      g++ cmake ninja-build ccache libeigen3-dev nlohmann-json3-dev >/dev/null
    export CCACHE_BASEDIR=/encore CCACHE_NOHASHDIR=1 CCACHE_SLOPPINESS='"$CCACHE_SLOPPINESS"'
    cmake -B build -G Ninja -DENCORE_IO=OFF -DENCORE_WERROR=ON -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
    cmake --build build --parallel '"$jobs"' --target toy_encoder
    build/examples/toy_encoder'
}

step_random-programs() {
  build_with g++ OFF encore-tests
  ENCORE_RANDOM_PROGRAMS=5000 "$build-g++/encore-tests" --test-case='random programs*'
}

build_for_races() {
  configure "$build-races" -DENCORE_TESTS=ON -DENCORE_SANITIZE=thread -DCMAKE_BUILD_TYPE=None \
    -DENCORE_PRECOMPILE=ON "-DCMAKE_CXX_FLAGS=-O1 -g1 -fno-builtin"
  cmake --build "$build-races" --parallel "$jobs" --target "$1"
}

# g++ 12's ThreadSanitizer cannot start where addresses are randomised widely.
watched() { setarch --addr-no-randomize "$build-races/$1" "${@:2}"; }

step_threads() {
  build_for_races encore-tests
  watched encore-tests --test-case='threads:*,GM1:*'
  watched encore-tests --source-file='*scopes_test*,*offload_test*'
}

# ThreadSanitizer must find the planted race, and none in the kernels.
step_kernel-races() {
  local report
  if ! has_nvcc; then
    left_out+=("$step: it needs CUDA's headers")
    return
  fi
  build_for_races encore-tests-cuda-host
  report=$(watched encore-tests-cuda-host --test-case='*a missing barrier shows' 2>&1) || true
  grep -m1 'ThreadSanitizer: data race' <<<"$report"
  watched encore-tests-cuda-host --test-case='cuda instructions:*,cuda kernels:*'
}

# Published models train in three quarters of their weights, through saving and resuming.
step_offloading() {
  local model
  build_with g++ OFF encore_program
  for model in google/flan-t5-base facebook/wav2vec2-base-960h; do
    python3 -B "$root/tests/bench/offloading.py" "$build-g++/encore" --model "$model" --shares 0.75 --resume
  done
}

# A published model hears real speech through the code that nvcc made.
step_ptx-speech() {
  local clip=/usr/share/pocketsphinx/test/data/cards/003.wav heard
  if ! has_nvcc; then
    left_out+=("$step: there is no nvcc")
    return
  fi
  build_with g++ ON encore-cuda-ptx
  heard=$("$build-g++/encore-cuda-ptx" transcribe facebook/wav2vec2-base-960h "$clip" \
    --device cuda --autocast bf16)
  echo "$heard"
  [[ $heard == 'SEVEN OF CLUBS' ]]
}

step_sanitize() { "$root/dev" sanitize; }

# release_check STEP...: by default, all.
release_check() {
  local step left_out=()
  (($# > 0)) || set -- "${steps[@]}"
  for step; do
    declare -F "step_$step" >/dev/null && continue
    echo "release-check has no step '$step'. The steps are: ${steps[*]}" >&2
    exit 2
  done
  install_packages "${build_packages[@]}" "${test_packages[@]}" git
  for step; do
    echo "=== $step, after $SECONDS s"
    "step_$step"
  done
  echo "=== passed in $SECONDS s: $*"
  ((${#left_out[@]} == 0)) || printf 'left out: %s\n' "${left_out[@]}"
}
