#!/usr/bin/env python3
"""Run clang-tidy on every C++ source: tidy.py BUILD_FOLDER CACHE_FOLDER [PATH_PREFIX...].

A file that passed is not checked again until it, a header, a flag or the checks change.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = "clang-tidy-14"
KEPT_FLAGS = ("-I", "-D", "-m", "-std=")
FLAGS_WITH_VALUES = ("-isystem", "-include")


def output(command: list[str]) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def flags_by_source(build: Path) -> dict[Path, list[str]]:
    """Of a kernel's copies, the AVX2 one is checked, since it has the most code."""
    flags: dict[Path, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        source = Path(entry["file"]).resolve()
        if source not in flags or "encore_cpu_avx2" in entry["command"]:
            flags[source] = [
                word
                for before, word in zip(["", *words], words, strict=False)
                if word.startswith(KEPT_FLAGS + FLAGS_WITH_VALUES) or before in FLAGS_WITH_VALUES
            ]
    # These are in another project, or compiled with flags that are not recorded.
    usual = ["-std=c++20", f"-I{build / 'include'}"]
    flags[ROOT / "tests/link/outsider.cpp"] = flags[ROOT / "cuda/absent.cpp"] = usual
    if cuda := flags.get(ROOT / "cuda/backend.cpp"):
        folders = ['-DENCORE_TOOLKIT_FOLDER="."', '-DENCORE_CUDNN_FOLDER="."']
        flags[ROOT / "cuda/libraries/shared_library.cpp"] = cuda + folders
        flags[ROOT / "cuda/libraries/nvtx.cpp"] = cuda
    return flags


def check(source: Path, flags: list[str], settings: str, cache: Path) -> str:
    """Return what is wrong with a source, if anything."""
    rule = output(["g++", "-xc++", "-MM", *flags, str(source)]).replace("\\\n", " ")
    files = shlex.split(rule.partition(": ")[2])
    digest = hashlib.sha256(f"{settings}{source}{flags}".replace(str(ROOT), "").encode())
    for file in files:
        digest.update(Path(file).read_bytes())
    stamp = cache / digest.hexdigest()
    if stamp.exists():
        return ""
    command = [TIDY, "--quiet", str(source), "--", "-xc++", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        return result.stdout or result.stderr
    stamp.touch()
    return ""


def main(build: Path, cache: Path, prefixes: list[str]) -> int:
    cache.mkdir(parents=True, exist_ok=True)
    settings = output([TIDY, "--version"]).split("Host CPU")[0] + (ROOT / ".clang-tidy").read_text()
    sources = {
        source: flags
        for source, flags in flags_by_source(build).items()
        if str(source.relative_to(ROOT)).startswith(tuple(prefixes) or "")
    }
    failed = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for report in pool.map(lambda item: check(item, sources[item], settings, cache), sources):
            print(report, end="", flush=True)
            failed += bool(report)
    print(f"clang-tidy: {failed} of {len(sources)} files have findings")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), sys.argv[3:]))
