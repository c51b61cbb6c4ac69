#!/usr/bin/env bash
# Packs a build into BUILD_FOLDER/bundle, which then needs nothing from the checkout.
#   pack.sh BUILD_FOLDER
set -euo pipefail

tests=$(cd "$(dirname "$0")/.." && pwd)
bundle=$1/bundle
most_mib=60

if [[ ! -x $1/encore-tests-cuda ]]; then
  echo "error: this build has no CUDA back end to bundle; put nvcc on the PATH" >&2
  exit 1
fi
rm -rf "$bundle"
mkdir -p "$bundle"/{bin,lib,tests}
cp "$tests/bundle/run.sh" "$bundle/run"
(cd "$tests" && cp -r --parents reference bench cli nn/torch_files "$bundle/tests")

# The paths that a program loads, but for the C library, which must be the machine's own.
libraries_of() {
  ldd "$1" | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|dl|rt|pthread|resolv)\.so/ {print $3}'
}

for program in encore encore-tests encore-tests-cuda encore-kernel-times; do
  strip -o "$bundle/bin/$program" "$1/$program"
  # An RPATH, unlike a RUNPATH, also serves the libraries' own needs.
  # shellcheck disable=SC2016
  patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$bundle/bin/$program"
  libraries_of "$1/$program" | xargs cp -L -t "$bundle/lib"
done
# A library's own RUNPATH, such as Open MPI's, would switch that off.
patchelf --remove-rpath "$bundle"/lib/*
for program in "$bundle"/bin/*; do
  if libraries_of "$program" | grep -v '/bin/\.\./lib/' >&2; then
    echo "error: $program would load these from outside the bundle" >&2
    exit 1
  fi
done

tar -C "$bundle" -czf "$bundle/files.tar.gz" --remove-files bin lib tests

tree_bytes=$(cd "$tests/.." && git ls-files -z -co --exclude-standard | xargs -0 cat | wc -c)
mib=$((($(du -sb "$bundle" | cut -f1) + tree_bytes) / 1048576 + 1))
echo "$bundle is ready; with the working tree it takes $mib MiB"
if ((mib >= most_mib)); then
  echo "error: it must stay under $most_mib MiB" >&2
  exit 1
fi
