#!/usr/bin/env python3
"""Measure the workloads in encore and in PyTorch, taking turns, and print a Markdown table."""

import argparse
import gc
import json
import platform
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import bench_torch
import torch
import transformers

WORKLOADS = bench_torch.load_workloads()
# What each kind of step asks of PyTorch. For `budget`, encore gets 1.02 times PyTorch's peak.
STEPS = {
    "train": ["--mode=train"],
    "budget": ["--mode=train", "--checkpoint=layers"],
    "infer": ["--mode=infer"],
    "greedy": ["--mode=generate"],
    "4-beams": ["--mode=generate", "--beams=4"],
}
Result = dict[str, Any]


@dataclass
class Row:
    workload: str
    step: str
    torch_peak: int
    ours: list[Result] = field(default_factory=list)
    eager: list[float] = field(default_factory=list)
    compiled: list[float] = field(default_factory=list)

    def speed(self, theirs: list[float]) -> float:
        """Each round's own ratio, since the machine's speed drifts."""
        pairs = zip(theirs, self.ours, strict=True)
        return statistics.median(seconds / ours["step_seconds"] for seconds, ours in pairs)


def study(args: argparse.Namespace, *flags: object) -> Result:
    """With the peak resident bytes, which are read from the process while it lives."""
    command = [args.program, "study", *map(str, flags), "--json", f"--steps={args.steps}"]
    command += [f"--{name}={getattr(args, name)}" for name in ("device", "threads", "autocast")]
    resident = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.returncode is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            resident = max([resident, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            try:
                output = process.communicate(timeout=0.05)[0]
            except subprocess.TimeoutExpired:
                continue
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    result: Result = json.loads(output)
    return result | {"resident_bytes": resident * 1024}


def run_encore(args: argparse.Namespace, row: Row) -> Result:
    workload = WORKLOADS[row.workload]
    flags = [f"--batch={workload.batch}", f"--length={workload.length}"]
    flags += [f"--target-length={workload.target_length}"] * (workload.target_length > 0)
    flags += [f"--freeze={name}" for name in ["none", *workload.frozen]]
    flags += [flag for flag in STEPS[row.step] if flag != "--checkpoint=layers"]
    policy = f"budget:{row.torch_peak * 102 // 100}" if row.step == "budget" else "none"
    folder = bench_torch.ROOT / "workloads" / workload.model
    return study(args, folder, *flags, f"--checkpoint={policy}")


def torch_step(args: argparse.Namespace, name: str, step: str, *more: str) -> bench_torch.Step:
    flags = [name, *STEPS[step], f"--device={args.device}", f"--autocast={args.autocast}", *more]
    transformers.set_seed(0)
    return bench_torch.Step(WORKLOADS[name], bench_torch.parse_args(flags))


def time_torch(args: argparse.Namespace, step: bench_torch.Step) -> float:
    return statistics.median(bench_torch.timed(step, args.device) for _ in range(args.steps))


def product_rate(device: str) -> float:
    """FLOP/s of PyTorch's large f32 product: the best of several runs."""
    side = 1536 if device == "cpu" else 8192
    square = torch.ones(side, side, device=device)
    seconds = min(bench_torch.timed(lambda: square @ square, device) for _ in range(4))
    return 2 * side**3 / seconds


def measure(args: argparse.Namespace, name: str, kind: str) -> Row:
    eager = torch_step(args, name, kind)
    row = Row(name, kind, bench_torch.measure_memory(eager)["peak_bytes"])  # it warms up too
    compiled = torch_step(args, name, kind, "--compile") if kind in args.compile else None
    if compiled:
        compiled()
    for _ in range(args.rounds):
        row.eager.append(time_torch(args, eager))
        row.ours.append(run_encore(args, row) | {"product_rate": product_rate(args.device)})
        if compiled:
            row.compiled.append(time_torch(args, compiled))
    return row


def cells(row: Row) -> list[str]:
    seconds = statistics.median(ours["step_seconds"] for ours in row.ours)
    share = statistics.median(x["flops"] / x["step_seconds"] / x["product_rate"] for x in row.ours)
    return [
        row.workload,
        row.step,
        f"{seconds:.3g} / {statistics.median(row.eager):.3g}",
        f"{row.speed(row.eager):.2f}×",
        f"{row.speed(row.compiled):.2f}×" if row.compiled else "",
        f"{row.ours[0]['peak_bytes'] / 1e6:.0f} / {row.torch_peak / 1e6:.0f}",
        f"{max(ours['resident_bytes'] for ours in row.ours) / 1e6:.0f}",
        f"{share:.0%}",
    ]


def hardware(device: str) -> str:
    if device == "cuda":
        return str(torch.cuda.get_device_name())
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return str(names[0]) if names else platform.machine()


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the encore program")
    usual = [name for name in WORKLOADS if not name.endswith("-gpu")]
    parser.add_argument("--workload", choices=WORKLOADS, nargs="+", default=usual)
    parser.add_argument("--step", choices=STEPS, nargs="+", default=list(STEPS))
    parser.add_argument("--compile", choices=STEPS, nargs="*", help="these steps; default: train")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--autocast", choices=["off", "bf16"], default="off")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--steps", type=int, default=1, help="timed steps in each turn")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    args.compile = [] if args.compile is None else args.compile or ["train"]
    return args


def main() -> None:
    args = parse_args()
    bench_torch.set_up(args.threads)
    print(f"{hardware(args.device)}, torch {torch.__version__}, autocast {args.autocast}\n")
    print("| workload | step | seconds | speed | to compiled | peak MB | resident MB | of rate |")
    print("|" + " --- |" * 8)
    for kind in args.step:
        speeds = []
        for name in args.workload:
            if "--mode=generate" in STEPS[kind] and not name.startswith("t5"):
                continue
            try:
                row = measure(args, name, kind)
            except (subprocess.CalledProcessError, RuntimeError) as error:
                print(f"| {name} | {kind} | failed |", flush=True)
                print(error, file=sys.stderr)
                continue
            finally:
                torch.compiler.reset()
                gc.collect()
            speeds.append(row.speed(row.eager))
            print("|", " | ".join(cells(row)), "|", flush=True)
        if len(speeds) > 1:
            mean = statistics.geometric_mean(speeds)
            print(f"| **geometric mean** | {kind} | | **{mean:.2f}×** | | | | |", flush=True)


if __name__ == "__main__":
    main()
