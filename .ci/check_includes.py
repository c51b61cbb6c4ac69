#!/usr/bin/env python3
"""Check that includes point one way, and that public headers need nothing that is not installed."""

import re
import sys
from pathlib import Path

ENGINE = ("core/", "autograd/", "ops/", "nn/")
# The first folder that a file is in says which folders it may include.
MAY_INCLUDE = {
    "core/": ("core/",),
    "autograd/": ENGINE[:2],
    "ops/cpu/": ("core/", "ops/cpu/"),
    "cuda/": ("core/", "cuda/"),
    "ops/": ENGINE[:3],
    "nn/io/": (*ENGINE, "nn/io/"),
    "nn/mpi/": (*ENGINE, "nn/mpi/"),
    "nn/": ENGINE,
    "cli/": (*ENGINE, "nn/io/", "nn/mpi/", "cli/"),
    "examples/": ("encore.h", *ENGINE, "nn/io/", "nn/mpi/"),
}


def folder_of(path: str) -> str:
    return next((folder for folder in MAY_INCLUDE if path.startswith(folder)), path)


def is_public(path: str) -> bool:
    return path.endswith(".h") and "/internal/" not in path and not path.startswith("ops/cpu/")


def fault(path: str, included: str) -> str | None:
    ours = included.startswith("encore/")
    target = included.removeprefix("encore/")
    if ours and folder_of(target) not in MAY_INCLUDE[folder_of(path)]:
        return f"{folder_of(path)} may not include {folder_of(target)}"
    installed = is_public(path) and path.startswith(ENGINE)
    if (installed or path.startswith("examples/")) and ours and not is_public(target):
        return "users do not have that header"
    if installed and not ours and not re.fullmatch(r"[a-z_]+", included):
        return "a public header may include only the standard library"
    return None


def main(paths: list[str]) -> int:
    faults = [
        f"{path}: <{included}>: {reason}"
        for path in paths
        if folder_of(path) in MAY_INCLUDE
        for included in re.findall(r'^#include [<"](.*)[>"]', Path(path).read_text(), re.MULTILINE)
        if (reason := fault(path, included))
    ]
    print("\n".join(faults) or f"includes: {len(paths)} files are in order")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
