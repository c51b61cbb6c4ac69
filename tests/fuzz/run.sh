#!/usr/bin/env bash
# run.sh BUILD [SECONDS [PARSER...]]: fuzzes the parsers, from the tests' fixtures and the inputs in
# cases/. Without SECONDS it makes a fixed number of runs from a fixed seed. With them, it
# goes on from the inputs that it has gathered in BUILD/fuzz-corpus.
set -euo pipefail
shopt -s nullglob
export LC_ALL=C

tests=$(cd "$(dirname "$0")/.." && pwd)
build=$(cd "$1" && pwd)
seconds=${2:-}
parsers=("${@:3}")
((${#parsers[@]} > 0)) || parsers=(safetensors pickle table tags tokenizer sentencepiece)
declare -A runs=([safetensors]=5000 [pickle]=10000 [table]=10000 [tags]=5000
  [tokenizer]=2000 [sentencepiece]=5000)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

# Prints the paths of a parser's first inputs.
seeds() {
  local folder
  case $1 in
    safetensors) ls "$tests"/nn/torch_files/*.safetensors "$tests"/reference/saved_run/*.safetensors ;;
    pickle) ls "$tests"/nn/torch_files/*{views.bin,types.bin,global.bin,huge.bin,negated.bin,sed.bin,.ckpt} ;;
    sentencepiece) ls "$tests"/reference/{nemo/sentencepiece,text/tokenizers/{t5,v3}}/*.model ;;
    tokenizer)
      for folder in "$tests"/reference/text/tokenizers/*; do
        (cd "$folder" && echo && tail -v -n +1 -- [!e]*) >"seed-${folder##*/}"  # not expected.json
        echo "seed-${folder##*/}"
      done
      ;;
  esac
  printf '%s\n' "$tests/fuzz/cases/$1"/* | grep . || true
}

for parser in "${parsers[@]}"; do
  # A run could not be repeated if it learnt from compared values, which include addresses, or looked
  # for leaks before its end.
  mode=(-seed=1 "-runs=${runs[$parser]}" -use_cmp=0 -use_memmem=0 -detect_leaks=0)
  if [[ -n $seconds ]]; then
    mkdir -p "$build/fuzz-corpus/$parser"
    mode=("-max_total_time=$seconds" "$build/fuzz-corpus/$parser")
  fi
  seeds "$parser" | paste -sd, | tr -d '\n' >list
  if ! ENCORE_FUZZ=$parser "$build/encore-fuzz" "${mode[@]}" -seed_inputs=@list \
    -dict="$tests/fuzz/words.dict" -max_len=16384 -timeout=60 \
    -malloc_limit_mb=64 -artifact_prefix="$build/fuzz-$parser-" 2>log; then
    grep -v '^#[0-9]*\s*\(NEW\|REDUCE\|pulse\)' log | cut -c 1-300
    echo "$parser: failed; once it is fixed, keep that input in tests/fuzz/cases/$parser"
    exit 1
  fi
  sed -n "s/^#\([0-9]*\)\s*DONE\s*cov: \([0-9]*\).*/$parser: \1 runs, \2 edges/p" log
done
