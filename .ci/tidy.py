#!/usr/bin/env python3
"""Run clang-tidy on every C++ source: tidy.py BUILD_FOLDER CACHE_FOLDER [PATH_PREFIX...].

A file that passed is not checked again until it, a header, a flag or the checks change. Most of the
time goes on the standard headers, so neighbouring sources are checked joined into one. Those that
then show a fault, if only a clash of private names, are checked again alone.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = "clang-tidy-14"
KEPT_FLAGS = ("-I", "-D", "-m", "-std=")
FLAGS_WITH_VALUES = ("-isystem", "-include")
MOST_JOINED = 16


def output(command: list[str]) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def flags_by_source(build: Path) -> dict[Path, list[str]]:
    """Of a kernel's copies, the AVX2 one is checked, since it has the most code."""
    flags: dict[Path, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(re.sub(r" -include \S*cmake_pch\S*", "", entry["command"]))
        source = Path(entry["file"]).resolve()
        if "cmake_pch" in source.name:
            continue
        if source not in flags or "encore_cpu_avx2" in entry["command"]:
            flags[source] = [
                word
                for before, word in zip(["", *words], words, strict=False)
                if word.startswith(KEPT_FLAGS + FLAGS_WITH_VALUES) or before in FLAGS_WITH_VALUES
            ]
    # These are in another project, or compiled with flags that are not recorded.
    usual = ["-std=c++20", f"-I{build / 'include'}"]
    flags |= dict.fromkeys([*ROOT.glob("tests/link/**/*.cpp"), ROOT / "cuda/absent.cpp"], usual)
    if cuda := flags.get(ROOT / "cuda/backend.cpp"):
        folders = ['-DENCORE_TOOLKIT_FOLDER="."', '-DENCORE_CUDNN_FOLDER="."']
        flags[ROOT / "cuda/libraries/shared_library.cpp"] = cuda + folders
        flags[ROOT / "cuda/libraries/nvtx.cpp"] = cuda
    return flags


def stamp_of(source: Path, flags: list[str], settings: str, cache: Path) -> Path:
    rule = output(["g++", "-xc++", "-MM", *flags, str(source)]).replace("\\\n", " ")
    digest = hashlib.sha256(f"{settings}{source}{flags}".replace(str(ROOT), "").encode())
    for file in shlex.split(rule.partition(": ")[2]):
        digest.update(Path(file).read_bytes())
    return cache / digest.hexdigest()


def tidy(source: Path, flags: list[str]) -> str:
    """Return what is wrong with a source, if anything."""
    command = [TIDY, "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(source), "--", "-xc++"]
    result = subprocess.run(
        [*command, "-ferror-limit=0", *flags], capture_output=True, text=True, check=False
    )
    return "" if result.returncode == 0 else result.stdout or result.stderr or f"{source} failed\n"


def check(sources: list[Path], flags: list[str]) -> dict[Path, str]:
    """The same for each of several."""
    if len(sources) <= 1:
        return {source: tidy(source, flags) for source in sources}
    texts = [source.read_text() for source in sources]
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        print("".join(texts), end="", file=joined, flush=True)
        report = tidy(Path(joined.name), flags)
    if not report:
        return dict.fromkeys(sources, "")
    owners = [
        source for source, text in zip(sources, texts, strict=True) for _ in range(text.count("\n"))
    ]
    faults = re.findall(rf"^{re.escape(joined.name)}:(\d+):\d+: error", report, re.MULTILINE)
    suspects = {owners[min(int(line), len(owners)) - 1] for line in faults}
    if faults and len(faults) == report.count(": error: ") and "clang-diagnostic" not in report:
        return {source: tidy(source, flags) if source in suspects else "" for source in sources}
    if not suspects or len(suspects) == len(sources):
        suspects = set(sources[len(sources) // 2 :])
    # After a compiler's error the other checks cannot be trusted.
    return check([s for s in sources if s not in suspects], flags) | check(
        [s for s in sources if s in suspects], flags
    )


def main(build: Path, cache: Path, prefixes: list[str]) -> int:
    cache.mkdir(parents=True, exist_ok=True)
    settings = output([TIDY, "--version"]).split("Host CPU")[0] + (ROOT / ".clang-tidy").read_text()
    flags = flags_by_source(build)
    sources = sorted(s for s in flags if str(s.relative_to(ROOT)).startswith(tuple(prefixes) or ""))
    failed = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        stamps = dict(
            zip(
                sources,
                pool.map(lambda s: stamp_of(s, flags[s], settings, cache), sources),
                strict=True,
            )
        )
        alike = defaultdict(list)
        for source in sources:
            is_program = "int main(" in source.read_text()
            if not stamps[source].exists():
                alike[(source if is_program else source.parent, *flags[source])].append(source)
        groups = [
            all_[i : i + MOST_JOINED]
            for all_ in alike.values()
            for i in range(0, len(all_), MOST_JOINED)
        ]
        for reports in pool.map(lambda group: check(group, flags[group[0]]), groups):
            for source, report in reports.items():
                print(report, end="", flush=True)
                failed += bool(report)
                if not report:
                    stamps[source].touch()
    print(f"clang-tidy: {failed} of {len(sources)} files have findings")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), sys.argv[3:]))
