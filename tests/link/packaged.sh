#!/usr/bin/env bash
# Packs a build with CPack, unpacks it elsewhere, and builds and runs outside programs against it,
# through find_package and through pkg-config.
#   CXX=COMPILER packaged.sh BUILD_FOLDER HAS_CUDA
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
build=$(cd "$1" && pwd)
has_cuda=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

prefix="$work/unpacked here"
cpack --config "$build/CPackConfig.cmake" -B packed
mkdir "$prefix"
tar -xf packed/encore-*.tar.gz --strip-components 1 -C "$prefix"
rm -r packed
# Only where a path starts, since a checkout may be as short as /encore.
printf '%s\n' {\",\;,=,-I,-L}{"$build","${here%/tests/link}","$work"} >local_paths
if grep -rIF -f local_paths "$prefix"; then
  echo "the package names a folder that its users do not have"
  exit 1
fi
"$prefix/bin/encore" --version
cp -r "$here/../../examples" "$here"/{CMakeLists.txt,outsider.cpp} .

echo "--- find_package"
cmake -S examples -B built -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_BUILD_TYPE=Release
cmake --build built --target toy_encoder
built/toy_encoder
cmake -S . -B outsider -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_BUILD_TYPE=Debug
cmake --build outsider
outsider/outsider "$here/../reference/cases" "$has_cuda"

echo "--- pkg-config"
PKG_CONFIG_PATH=$(dirname "$(find "$prefix" -name encore.pc)")
export PKG_CONFIG_PATH
# xargs undoes the escapes in the paths, as make's shell would.
pkg-config --cflags --libs encore | xargs "$CXX" examples/toy_encoder.cpp -o toy_encoder
./toy_encoder
# Whole archives, so that a library that any object needs and the .pc file lacks is an error.
pkg-config --cflags --libs encore-io encore-mpi | xargs "$CXX" outsider.cpp -o by_pkg_config \
  -Wl,--whole-archive "$PKG_CONFIG_PATH"/../libencore*.a -Wl,--no-whole-archive
./by_pkg_config "$here/../reference/cases" "$has_cuda"

strip built/toy_encoder
bytes=$(stat --format %s built/toy_encoder)
echo "toy_encoder, stripped: $bytes bytes"
[[ $has_cuda == ON ]] || ((bytes < 3000000))
echo "--- it loads no library beyond those of C and C++"
readelf --dynamic built/toy_encoder | grep NEEDED >needed
if grep -vE '\[(lib(stdc\+\+|m|gcc_s|c|dl|rt|pthread)|ld-linux.*)\.so' needed; then exit 1; fi
