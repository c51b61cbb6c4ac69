#!/usr/bin/env python3
"""Measure a workload in encore and in PyTorch, taking turns, and print a Markdown table."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
WORKLOADS = json.loads((HERE / "workloads.json").read_text())
# The mode, encore's policy, and PyTorch's nearest one.
ROWS = [
    ("train", "none", "none"),
    ("train", "cheap", "none"),
    ("train", "layers", "layers"),
    ("infer", "none", "none"),
]
Result = dict[str, Any]


def run(*command: object) -> Result:
    words = [str(word) for word in command]
    return json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)


def shared_flags(args: argparse.Namespace, mode: str, policy: str) -> list[str]:
    values = {"mode": mode, "checkpoint": policy}
    values |= {"device": args.device, "threads": args.threads, "steps": args.steps}
    return [f"--{name}={value}" for name, value in values.items()]


def run_encore(args: argparse.Namespace, mode: str, policy: str) -> Result:
    workload = WORKLOADS[args.workload]
    flags = [
        f"--{key.replace('_', '-')}={workload[key]}" for key in ("batch", "length", "target_length") if key in workload
    ]
    flags += [f"--freeze={name}" for name in ["none", *workload["frozen"]]]
    folder = HERE / "workloads" / workload["model"]
    return run(args.program, "study", folder, "--json", *flags, *shared_flags(args, mode, policy))


def run_torch(args: argparse.Namespace, mode: str, policy: str, first: bool) -> Result:
    measures = ["--measure", "time", *["memory"] * first]
    flags = shared_flags(args, mode, policy)
    return run(sys.executable, HERE / "bench_torch.py", args.workload, *flags, *measures)


def cells(ours: list[Result], theirs: list[Result]) -> list[str]:
    seconds = [statistics.median(r["step_seconds"] for r in runs) for runs in (ours, theirs)]
    row = [f"{seconds[0]:.3f} / {seconds[1]:.3f}", f"{seconds[1] / seconds[0]:.2f}×"]
    for key in ("saved_bytes", "peak_bytes"):
        a, b = ours[0][key], theirs[0][key]
        row.append(f"{a / 1e6:.0f} / {b / 1e6:.0f} = {a / b:.2f}" if b else "")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the encore program")
    parser.add_argument("--workload", choices=WORKLOADS, default="wav2vec2-base")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    ours: dict[tuple[str, str], list[Result]] = {row[:2]: [] for row in ROWS}
    theirs: dict[tuple[str, str], list[Result]] = {row[:2]: [] for row in ROWS}
    for turn in range(args.rounds):
        for mode, policy, peer_policy in ROWS:
            print(f"round {turn + 1} of {args.rounds}: {mode}, {policy}", file=sys.stderr)
            ours[mode, policy].append(run_encore(args, mode, policy))
            if policy == peer_policy:
                theirs[mode, policy].append(run_torch(args, mode, policy, turn == 0))

    peer = theirs["train", "none"][0]
    print(f"{args.workload} on {peer['hardware']}, torch {peer['torch']}; encore / PyTorch\n")
    print("| step | seconds | speed | saved MB | peak MB |\n| --- | --- | --- | --- | --- |")
    for mode, policy, peer_policy in ROWS:
        name = f"training, `{policy}`" if mode == "train" else "inference"
        print("|", " | ".join([name, *cells(ours[mode, policy], theirs[mode, peer_policy])]), "|")


if __name__ == "__main__":
    main()
