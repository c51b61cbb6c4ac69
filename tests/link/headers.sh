#!/usr/bin/env bash
# Installs a build, and compiles each installed header alone.
#   CXX=COMPILER headers.sh BUILD_FOLDER
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cmake --install "$1" --prefix "$work" >/dev/null

cd "$work/include"
mapfile -t headers < <(find encore -name '*.h')
printf '%s\n' "${headers[@]}" | xargs -P "$(nproc)" -I HEADER \
  "$CXX" -std=c++20 -Wall -Wextra -Wpedantic -Werror -fsyntax-only -I. -include HEADER -xc++ /dev/null
echo "each of ${#headers[@]} headers compiles alone"
