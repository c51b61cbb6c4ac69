#!/usr/bin/env bash
# Installs a build, moves the result, and builds and runs outside projects against it.
#   run.sh BUILD_FOLDER HAS_CUDA
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cmake --install "$1" --prefix "$work/installed" >/dev/null
mv "$work/installed" "$work/moved"
cp -r "$here/../../examples" "$work/examples"

build() {
  cmake -S "$1" -B "$2" -DCMAKE_PREFIX_PATH="$work/moved" -DCMAKE_BUILD_TYPE=Debug
  cmake --build "$2" --parallel 2
}

build "$here" "$work/outsider"
"$work/outsider/outsider" "$here/../reference/cases" "$2"
build "$work/examples" "$work/built"
"$work/built/custom_op"
