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
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import bench_torch
import torch
import transformers
from bench_torch import Settings
from workload import Rows, load_workloads

WORKLOADS = load_workloads()
# What each kind of step asks of PyTorch. For `budget`, encore gets 1.02 times PyTorch's peak.
STEPS = {
    "train": Settings(),
    "budget": Settings(checkpoint="layers"),
    "infer": Settings(mode="infer"),
    "greedy": Settings(mode="generate"),
    "4-beams": Settings(mode="generate", beams=4),
}
LEAST_RAGGED_STEPS = 3
Result = dict[str, Any]


@dataclass
class Row:
    workload: str
    step: str
    torch_peak: int
    ours: list[Result] = field(default_factory=list)
    eager: list[float] = field(default_factory=list)

    def speed(self) -> float:
        """Each round's own ratio, since the machine's speed drifts."""
        pairs = zip(self.eager, self.ours, strict=True)
        return statistics.median(seconds / ours["step_seconds"] for seconds, ours in pairs)


def study(args: argparse.Namespace, *flags: object) -> Result:
    """With the peak resident bytes, which are read from the process while it lives."""
    command = [args.program, "study", *map(str, flags), "--json"]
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


def run_encore(args: argparse.Namespace, row: Row, seed: int) -> Result:
    workload, settings = WORKLOADS[row.workload], STEPS[row.step]
    policy = f"budget:{row.torch_peak * 102 // 100}" if row.step == "budget" else "none"
    flags = [f"--mode={settings.mode}", f"--beams={settings.beams}", f"--checkpoint={policy}"]
    steps = max(args.steps, LEAST_RAGGED_STEPS) if workload.is_ragged else args.steps
    result = study(args, *workload.study_arguments(), *flags, f"--steps={steps}", f"--seed={seed}")
    if workload.is_ragged:
        timed = result["timed_steps"]
        result["step_seconds"] = workload.typical([step["seconds"] for step in timed])
        result["flops"] = statistics.mean(step["flops"] for step in timed)
    return result


def first_rows(args: argparse.Namespace, name: str, kind: str) -> Rows:
    """The lengths of encore's first step, from which its peak comes."""
    mode = STEPS[kind].mode
    flags = ["--checkpoint=none", "--dry-run", f"--mode={'infer' if mode == 'generate' else mode}"]
    return study(args, *WORKLOADS[name].study_arguments(), *flags)


def torch_step(
    args: argparse.Namespace, name: str, kind: str, compile: bool = False
) -> bench_torch.Step:
    settings = replace(STEPS[kind], device=args.device, autocast=args.autocast, compile=compile)
    transformers.set_seed(0)
    step = bench_torch.Step(WORKLOADS[name], settings)
    if step.workload.is_ragged:
        step.set_rows(first_rows(args, name, kind))
    return step


def time_torch(args: argparse.Namespace, step: bench_torch.Step, ours: Result) -> float:
    """On the very lengths that encore had in its turn."""
    batches = ours.get("timed_steps", [None] * args.steps)
    return step.workload.typical(bench_torch.time_steps(step, batches))


def peak_rate(args: argparse.Namespace) -> float:
    """f32 FLOP/s of nothing but multiply-adds, or on a GPU of PyTorch's large product."""
    if args.device == "cpu":
        command = [str(Path(args.program).with_name("encore-peak")), str(args.threads)]
        return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    side = 8192
    square = torch.ones(side, side, device=args.device)
    seconds = min(bench_torch.timed(lambda: square @ square, args.device) for _ in range(4))
    return 2 * side**3 / seconds


def measure(args: argparse.Namespace, name: str, kind: str) -> Row:
    """Each round has its own seed, so that no ragged shape is timed twice."""
    eager = torch_step(args, name, kind)
    row = Row(name, kind, bench_torch.measure_memory(eager)["peak_bytes"])  # it warms up too
    for seed in range(args.rounds):
        ours = run_encore(args, row, seed) | {"peak_rate": peak_rate(args)}
        row.ours.append(ours)
        row.eager.append(time_torch(args, eager, ours))
    return row


def beside_compiled(args: argparse.Namespace, row: Row) -> str:
    """In rounds of its own, so that a failure costs nothing else."""
    try:
        compiled = torch_step(args, row.workload, row.step, compile=True)
        compiled()
        if compiled.workload.is_ragged:  # a second shape makes it compile again, for any length
            time_torch(args, compiled, run_encore(args, row, args.rounds))
        turns = (run_encore(args, row, seed) for seed in range(args.rounds))
        speeds = [time_torch(args, compiled, ours) / ours["step_seconds"] for ours in turns]
    except Exception as error:  # the compiler raises errors of many types
        print(f"{row.workload}: torch.compile failed: {error}", file=sys.stderr)
        return "failed"
    finally:
        torch.compiler.reset()
    return f"{statistics.median(speeds):.2f}×"


def cells(row: Row, compiled: str) -> list[str]:
    seconds = statistics.median(ours["step_seconds"] for ours in row.ours)
    share = statistics.median(x["flops"] / x["step_seconds"] / x["peak_rate"] for x in row.ours)
    return [
        row.workload,
        row.step,
        f"{seconds:.3g} / {statistics.median(row.eager):.3g}",
        f"{row.speed():.2f}×",
        compiled,
        f"{row.ours[0]['peak_bytes'] / 1e6:.0f} / {row.torch_peak / 1e6:.0f}",
        f"{max(ours['resident_bytes'] for ours in row.ours) / 1e6:.0f}",
        # In inference, the FLOPs are the first step's, which has no cached projections.
        f"{share:.0%}" if STEPS[row.step].mode == "train" else "",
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
    parser.add_argument("--ragged", action="store_true", help="of those, only the ragged ones")
    parser.add_argument("--step", choices=STEPS, nargs="+", default=list(STEPS))
    parser.add_argument("--compile", choices=STEPS, nargs="*", help="these steps; default: train")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--autocast", choices=["off", "bf16"], default="off")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--steps",
        type=int,
        default=1,
        help="timed steps in each turn; ragged workloads have at least 3",
    )
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    args.compile = [] if args.compile is None else args.compile or ["train"]
    args.workload = [x for x in args.workload if WORKLOADS[x].is_ragged or not args.ragged]
    return args


def print_rows(args: argparse.Namespace, kind: str, names: list[str], label: str) -> None:
    speeds = []
    for name in names:
        if STEPS[kind].mode == "generate" and not name.startswith("t5"):
            continue
        gc.collect()
        try:
            row = measure(args, name, kind)
        except (subprocess.CalledProcessError, RuntimeError) as error:
            print(f"| {name} | {kind} | failed |", flush=True)
            print(error, file=sys.stderr)
            continue
        speeds.append(row.speed())
        compiled = ""
        if kind in args.compile:
            # The compiler may hang, or take the process down.
            print("before compiling:", " | ".join(cells(row, "")), file=sys.stderr, flush=True)
            compiled = beside_compiled(args, row)
        print("|", " | ".join(cells(row, compiled)), "|", flush=True)
    if len(speeds) > 1:
        mean = statistics.geometric_mean(speeds)
        print(f"| **{label}** | {kind} | | **{mean:.2f}×** | | | | |", flush=True)


def main() -> None:
    args = parse_args()
    bench_torch.set_up(args.threads)
    print(f"{hardware(args.device)}, torch {torch.__version__}, autocast {args.autocast}\n")
    print("| workload | step | seconds | speed | to compiled | peak MB | resident MB | of peak |")
    print("|" + " --- |" * 8)
    for kind in args.step:
        for is_ragged, label in ((False, "geometric mean"), (True, "geometric mean, ragged")):
            names = [name for name in args.workload if WORKLOADS[name].is_ragged == is_ragged]
            print_rows(args, kind, names, label)


if __name__ == "__main__":
    main()
