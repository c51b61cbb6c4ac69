#!/usr/bin/env python3
"""Time batches whose lengths are spread evenly from a tenth of a workload's to the whole.

Each is timed against a full batch, and as a whole step, with clipping and AdamW, beside PyTorch.
"""

import argparse
import json
import statistics
import subprocess
from collections.abc import Callable

import bench_torch
import torch
from workload import Rows, Workload, load_workloads

WORKLOADS = load_workloads()
LEAST_ROWS = 4


def spread_rows(workload: Workload) -> Rows:
    count = max(workload.batch, LEAST_ROWS)
    shares = [0.1 + 0.9 * row / (count - 1) for row in range(count)]
    rows = {"lengths": [round(workload.length * share) for share in shares]}
    if workload.target_length:
        rows["target_lengths"] = [round(workload.target_length * share) for share in shares]
    return rows


def whole_torch_step(workload: Workload, rows: Rows) -> Callable[[], None]:
    step = bench_torch.Step(workload, bench_torch.Settings())
    step.set_rows(rows)
    trained = [p for p in step.model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-6, fused=True)

    def run() -> None:
        step()
        torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
        optimizer.step()

    return run


def measure(args: argparse.Namespace, name: str) -> float:
    """Prints a row, and returns PyTorch's time over encore's. Each ratio is the median of pairs."""
    workload = WORKLOADS[name]
    rows = spread_rows(workload)
    job = rows | {
        "folder": str(workload.folder),
        "frozen": workload.frozen,
        "threads": args.threads,
    }
    command = [args.program, json.dumps(job)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as own:

        def ours(kind: str) -> float:
            assert own.stdin is not None
            assert own.stdout is not None
            print(kind, file=own.stdin, flush=True)
            return float(own.stdout.readline())

        def share_of_full(kind: str) -> float:
            ours(f"{kind} full")
            return statistics.median(ours(kind) / ours(f"{kind} full") for _ in range(args.rounds))

        inferring, training = share_of_full("infer"), share_of_full("train")
        theirs = whole_torch_step(workload, rows)
        ours("whole")
        theirs()
        pairs = [(ours("whole"), bench_torch.timed(theirs, "cpu")) for _ in range(args.rounds)]
    speed = statistics.median(b / a for a, b in pairs)
    seconds = " / ".join(f"{statistics.median(side):.3g}" for side in zip(*pairs, strict=True))
    print(f"| {name} | {training:.2f} | {inferring:.2f} | {seconds} | {speed:.2f}× |", flush=True)
    return speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="encore-step")
    usual = [x for x in WORKLOADS if not x.endswith(("-gpu", "-ragged", "-long"))]
    parser.add_argument("--workload", choices=WORKLOADS, nargs="+", default=usual)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    bench_torch.set_up(args.threads)
    print("| workload | train, of full | infer, of full | whole step, seconds | speed |")
    print("|" + " --- |" * 5)
    speeds = [measure(args, name) for name in args.workload]
    print(f"| **geometric mean** | | | | **{statistics.geometric_mean(speeds):.2f}×** |")


if __name__ == "__main__":
    main()
