#!/usr/bin/env python3
"""Check the kernels' machine code: machine_code.py CUOBJDUMP OBJECT...

No kernel but a few cold ones may use local memory, which is where a spill goes. Each attention
kernel for halves must have the instructions of its dtype's tensor cores.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

SKIPPED = 77
# The slow path of sin and cos keeps a table on the stack.
COLD = re.compile(r"generate_kernel|map_strided_kernel|map_packs_kernel.*(sin|cos)(_grad)?_formula")
ROLES = ("forward", "queries", "keys", "windows")
# By the value of `DType` in a kernel's name.
PRODUCTS = {"4": ("f16", "HMMA.16816.F32 "), "5": ("bf16", "HMMA.16816.F32.BF16 ")}
ATTENTION = re.compile(r"attention_mma_kernel.*RoleE(\d)E.*DTypeE(\d)ELi(\d+)E")
Kernels = dict[tuple[str, str], str]


def listing(tool: Path, flag: str, objects: list[str]) -> Kernels:
    """Return what cuobjdump says of each kernel, by architecture and name."""
    kernels: Kernels = {}
    environment = os.environ | {
        "PATH": f"{tool.parent}{os.pathsep}{os.environ['PATH']}"
    }  # for nvdisasm
    for file in objects:
        text = subprocess.run(
            [tool, flag, file], stdout=subprocess.PIPE, text=True, check=True, env=environment
        ).stdout
        for section in text.split("Fatbin ")[1:]:
            architecture = re.search(r"arch = (\w+)", section)
            if not section.startswith("elf") or architecture is None:
                continue
            parts = re.split(r"Function :? ?(\w+)", section)
            kernels |= {
                (architecture[1], name): body
                for name, body in zip(parts[1::2], parts[2::2], strict=True)
            }
    return kernels


def resource(usage: str, name: str) -> int:
    return int(re.findall(rf"\b{name}:(\d+)", usage)[0])


def main(tool: Path, objects: list[str]) -> int:
    if not tool.is_file():
        print("skipped: cuobjdump was not found; it comes with the CUDA toolkit")
        return SKIPPED
    usages = listing(tool, "-res-usage", [file for file in objects if file.endswith(".cu.o")])
    faults = [
        f"{name} uses local memory on {architecture}"
        for (architecture, name), usage in usages.items()
        if resource(usage, "STACK") + resource(usage, "LOCAL") > 0 and not COLD.search(name)
    ]
    faults += [
        f"{name} has too many registers for a block of 512 threads on {architecture}"
        for (architecture, name), usage in usages.items()
        if resource(usage, "REG") > 128 and not ATTENTION.search(name)
    ]
    # Before sm_80, the plain kernels serve halves too.
    architectures = {a for a, _ in usages if int(a.removeprefix("sm_")) >= 80}
    missing = {
        (a, r, d, h)
        for a in architectures
        for r in ROLES
        for d in ("f16", "bf16")
        for h in ("64", "128")
    }
    for key, code in sorted(
        listing(tool, "-sass", [file for file in objects if "attention_mma" in file]).items()
    ):
        if key[0] in architectures and (match := ATTENTION.search(key[1])):
            dtype, product = PRODUCTS[match[2]]
            kind = (key[0], ROLES[int(match[1])], dtype, match[3])
            counts = {word.strip(): code.count(word) for word in (product, "LDSM", "LDGSTS")}
            print(*kind, counts, resource(usages[key], "REG"), "registers")
            missing.discard(kind)
            if not all(counts.values()):
                faults.append(f"{key[1]} is not on tensor cores on {key[0]}")
    faults += [f"attention has no kernel for {kind}" for kind in sorted(missing)]
    if not usages:
        faults.append(
            "there is no machine code: name a real architecture in CMAKE_CUDA_ARCHITECTURES"
        )
    print(f"{len(usages)} kernels, {len(faults)} faults", *faults, sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
