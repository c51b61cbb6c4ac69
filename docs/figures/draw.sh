#!/usr/bin/env bash
# Takes the figures of recomputation.md out of a report: draw.sh PROGRAM
set -euo pipefail
here=$(dirname "$0")
report=$(mktemp)
trap 'rm -f "$report"' EXIT

"$1" study deberta-base --batch 16 --length 512 --dry-run --report "$report" \
  --checkpoint none --checkpoint layers --checkpoint budget:3GB --checkpoint cheap --checkpoint sqrt
line=0
for name in trade-off none layers budget; do
  line=$((line + 1))
  grep '^<svg' "$report" | sed -n "${line}s/<svg /&width=\"420\" /p" >"$here/$name.svg"
done
