#!/usr/bin/env bash
# Runs a shell command in a fresh clone of the last commit, inside a minimal Debian that debootstrap
# makes from this machine's release and mirror. It needs root.
#   in_bare_root.sh COMMAND [CCACHE_FOLDER]
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
# shellcheck disable=SC2016  # apt expands it
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Codename: $suite" | sed -n 1p)
if [[ -z $mirror ]]; then
  echo "apt knows no Debian mirror for '$suite': run this on Debian, after apt-get update" >&2
  exit 1
fi
eval "$(apt-config shell http_proxy Acquire::http::Proxy https_proxy Acquire::https::Proxy)"
# The test of published models is then listed as skipped.
environment=(HOME=/root PATH=/usr/sbin:/usr/bin HF_HUB_OFFLINE=1)
# ccache tells objects apart by the locale.
for name in http_proxy https_proxy no_proxy CI ENCORE_JOBS LANG LC_ALL LC_CTYPE LC_MESSAGES; do
  [[ -z ${!name:-} ]] || environment+=("$name=${!name}")
done

bare=$(mktemp -d /var/tmp/encore-root.XXXXXX)
# Every mount is in a namespace that has ended by then, so this removes only the root's own files.
trap 'rm -rf --one-file-system "$bare"' EXIT
chmod 755 "$bare"
isolated=(unshare --mount --propagation private --pid --fork --kill-child --mount-proc)

echo "making Debian $suite in $bare"
"${isolated[@]}" env "${environment[@]}" debootstrap --variant=minbase "$suite" "$bare" "$mirror" |
  tail -n 3
cp /etc/hosts "$bare/etc"
git clone --quiet --no-hardlinks "$here/../.." "$bare/encore"

enter() {
  local bare=$1 ccache_folder=$2 command=$3
  mount -t proc proc "$bare/proc"
  mount -t devpts -o newinstance devpts "$bare/dev/pts"
  mount -t sysfs -o ro sysfs "$bare/sys"
  if [[ -n $ccache_folder ]]; then
    mkdir -p "$bare/root/.cache/ccache"
    mount --bind "$ccache_folder" "$bare/root/.cache/ccache"
  fi
  exec chroot "$bare" bash -ec "cd /encore; $command"
}
"${isolated[@]}" env -i "${environment[@]}" bash -ec "$(declare -f enter); enter \"\$@\"" enter \
  "$bare" "${2:-}" "$1"
