#!/usr/bin/env python3
"""Measure encore and the inference engines of bench_engines.py, taking turns."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from workload import ROOT, load_workloads

WORKLOADS = load_workloads()
# Each kind of step: its mode, its beams and the engines that can run it.
STEPS = {
    "infer": ("infer", 1, ["onnxruntime", "openvino"]),
    "greedy": ("generate", 1, ["ctranslate2"]),
    "4-beams": ("generate", 4, ["ctranslate2"]),
}


def step_seconds(*command: object) -> float:
    output = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout
    return float(json.loads(output.splitlines()[-1])["step_seconds"])


def measure(args: argparse.Namespace, name: str, kind: str) -> float:
    """Prints a row, and returns the fastest engine's time over encore's. Each one's best counts."""
    mode, beams, engines = STEPS[kind]
    flags = [f"--mode={mode}", f"--beams={beams}", f"--threads={args.threads}", "--steps=3"]
    script = [sys.executable, "-B", ROOT / "bench_engines.py", name, f"--cache={args.cache}"]
    study = [args.program, "study", *WORKLOADS[name].study_arguments(), "--checkpoint=none"]
    commands = {engine: [*script, f"--engine={engine}", "--warmups=1"] for engine in engines}
    commands["encore"] = [*study, "--device=cpu", "--json"]
    best = dict.fromkeys(commands, float("inf"))
    for _ in range(args.rounds):
        for who, command in commands.items():
            best[who] = min(best[who], step_seconds(*command, *flags))
    ours = best.pop("encore")
    fastest = min(best, key=lambda engine: best[engine])
    ratio = best[fastest] / ours
    print(
        f"| {name} | {kind} | {ours:.3g} / {best[fastest]:.3g} | {fastest} | {ratio:.2f}× |",
        flush=True,
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the encore program")
    parser.add_argument("cache", type=Path, help="a folder for the exported models, of some 10 GB")
    usual = [name for name, x in WORKLOADS.items() if not x.is_ragged and not name.endswith("-gpu")]
    parser.add_argument("--workload", choices=usual, nargs="+", default=usual)
    parser.add_argument("--step", choices=STEPS, nargs="+", default=list(STEPS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    print("| workload | step | seconds | fastest engine | speed |\n|" + " --- |" * 5)
    for kind in args.step:
        names = [name for name in args.workload if kind == "infer" or name.startswith("t5")]
        speeds = [measure(args, name, kind) for name in names]
        if len(speeds) > 1:
            mean = statistics.geometric_mean(speeds)
            print(f"| **geometric mean** | {kind} | | | **{mean:.2f}×** |")


if __name__ == "__main__":
    main()
