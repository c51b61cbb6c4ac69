#!/usr/bin/env python3
"""Plant faults in the text of the kernels' wrappers, and require that the probes catch each.

usage: planted_faults.py TEST_PROGRAM NVCC [NVCC_FLAG...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The word that starts the name of the test case, a text in the headers, and what takes its place.
FAULTS = [
    ("mma", "{%4, %5, %6, %7}", "{%4, %6, %5, %7}"),
    ("mma", "{%8, %9}", "{%9, %8}"),
    ("mma", 'ENCORE_MMA("bf16", 4', 'ENCORE_MMA("f16", 4'),
    ("ldmatrix", ".x4.trans.", ".x4."),
    ("ldmatrix", "{%0, %1, %2, %3}, [%4+", "{%0, %2, %1, %3}, [%4+"),
    ("cp.async", "16, %2;", "16;"),
    ("cp.async", "cp.async.wait_all;", "cp.async.commit_group;"),
    ("shuffles", "__shfl_xor_sync(", "__shfl_down_sync("),
    ("shuffles", "__shfl_xor_sync(0xFFFFFFFFU", "__shfl_xor_sync(0xFFFFU"),
]


def run_probes(case: str, before: str, after: str) -> subprocess.CompletedProcess[str]:
    """Run a case on the PTX that nvcc makes of the probes, with edited copies of the headers."""
    program, nvcc, *flags = sys.argv[1:]
    headers = {path.name: path.read_text() for path in (ROOT / "cuda/kernels").glob("*.cuh")}
    if not any(before in text for text in headers.values()):
        sys.exit(f"no header has `{before}` any longer: plant another fault in its place")
    with tempfile.TemporaryDirectory() as folder:
        copies, ptx = Path(folder, "encore/cuda/kernels"), f"{folder}/probes.ptx"
        copies.mkdir(parents=True)
        for name, text in headers.items():
            (copies / name).write_text(text.replace(before, after))
        options = ["-std=c++20", "-arch=compute_90", "-ptx", f"-I{folder}", *flags]
        subprocess.run([nvcc, *options, ROOT / "tests/cuda/probes.cu", "-o", ptx], check=True)
        return subprocess.run(
            [program, f"--test-case=cuda instructions: {case}*"],
            env={**os.environ, "ENCORE_PTX_FILE": ptx},
            capture_output=True,
            text=True,
            check=False,
        )


def main() -> int:
    unedited = run_probes("", "", "")
    if unedited.returncode != 0:
        sys.exit(f"the probes fail with no fault planted:\n{unedited.stdout}")
    missed = 0
    for case, before, after in FAULTS:
        result = run_probes(case, before, after)
        # It does not count if the interpreter could not read the edited instruction.
        caught = result.returncode == 1 and "unknown" not in result.stdout
        print("caught" if caught else f"{result.stdout}MISSED", f"`{after}` for `{before}`")
        missed += not caught
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
