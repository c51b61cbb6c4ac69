#!/usr/bin/env bash
# Builds and runs an outside project that takes this checkout's last commit with FetchContent.
#   CXX=COMPILER fetched.sh BUILD_TYPE CUDA_SETTING...
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CCACHE_BASEDIR=$work

git clone --quiet --bare "$here/../.." "$work/encore.git"
commit=$(git -C "$here" rev-parse HEAD)
cp -r "$here/parent" "$work/my project"
cd "$work/my project"

for cuda in "${@:2}"; do
  # One architecture and precompiled headers only make it quicker.
  cmake -S . -B build -DREPOSITORY="file://$work/encore.git" -DCOMMIT="$commit" \
    -DCMAKE_BUILD_TYPE="$1" -DENCORE_CUDA="$cuda" -DCMAKE_CUDA_ARCHITECTURES=80-real \
    -DENCORE_PRECOMPILE=ON
  cmake --build build
  build/toy_encoder
  build/parent "$cuda"
done

echo "--- the parent gets none of encore's tests or installed files"
ctest --test-dir build --show-only | grep -x 'Total Tests: 0'
cmake --install build --prefix installed
[[ $(find installed -type f) == installed/bin/toy_encoder && ! -e build/compile_commands.json ]]
