"""Brings edits of the CUDA back end into the unpacked bundle."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

from runner import ENCORE, ROOT, Failure, Runner, shortened

SOURCES = ROOT / "src/encore"
# What the Makefile compiles, and the engine's headers that it includes.
EDITABLE = ["cuda/**/*.cu", "cuda/**/*.cuh", "cuda/**/*.cpp", "cuda/**/*.h", "tests/cuda/probes.*"]
FIXED = ["core/**/*.h"]


def wheel_folders(kind: str) -> list[Path]:
    """PyTorch brings its own cuBLAS, cuDNN, NCCL and CUPTI, for a toolkit that lacks them."""
    return [folder for path in sys.path for folder in sorted(Path(path).glob(f"nvidia/*/{kind}"))]


def read_files(tree: Path, patterns: Sequence[str]) -> dict[Path, bytes]:
    return {x.relative_to(tree): x.read_bytes() for pattern in patterns for x in tree.glob(pattern)}


def copy_edits(checkout: Path, sources: Path) -> list[Path]:
    """By content, since a copied checkout has new times on every file. Returns what changed."""
    if not (checkout / "cuda/kernels").is_dir():
        raise Failure(f"{checkout} is not a checkout of encore: it has no cuda/kernels")
    theirs = read_files(checkout, FIXED)
    for path, content in read_files(sources, FIXED).items():
        if theirs.get(path) != content:
            raise Failure(
                f"{path} has changed, and the engine cannot be rebuilt: pack a new bundle"
            )
    old, new = read_files(sources, EDITABLE), read_files(checkout, EDITABLE)
    changed = sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))
    for path in changed:
        if path in new:
            (sources / path).parent.mkdir(parents=True, exist_ok=True)
            (sources / path).write_bytes(new[path])
        else:
            (sources / path).unlink()
    return changed


def rebuild(runner: Runner, checkout: Path | None, settings: Sequence[str]) -> None:
    start = time.time()
    if checkout:
        changed = copy_edits(checkout, SOURCES)
        runner.report(f"- changed: {', '.join(map(str, changed)) or 'nothing'}")
    headers = f"HEADER_FOLDERS={' '.join(map(str, wheel_folders('include')))}"
    make = ["make", "--no-print-directory", "-C", ROOT, f"-j{runner.cores}", headers, *settings]
    for command in (make, [ENCORE, "--version"]):  # it starts only if every function is defined
        outcome = runner.run(command)
        if outcome.errors:
            print(shortened(outcome.errors, 6000), file=sys.stderr)
        if outcome.status != 0:
            raise Failure(outcome.reason())
    runner.report(f"- rebuilt in {time.time() - start:.0f} s, in {ROOT}")
