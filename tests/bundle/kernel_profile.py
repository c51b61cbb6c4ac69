"""Where a training step's time on the GPU goes, by kernel."""

import csv
import io
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from runner import ENCORE, ROOT, Failure, Runner, table
from timings import Workloads, study_command

TRACER = ROOT / "lib/libencore_kernel_trace.so"
# A kernel's name and its nanoseconds, for each launch.
Launches = list[tuple[str, float]]


def short_name(name: str) -> str:
    """Without its result, namespaces and parameters. Template arguments tell variants apart."""
    name = re.sub(r"^void |(\w+|\(anonymous namespace\)|<unnamed>)::", "", name)
    depth = 0
    for at, letter in enumerate(name):
        depth += {"<": 1, ">": -1}.get(letter, 0)
        if letter == "(" and depth == 0:
            return name[:at]
    return name


def read_trace(text: str) -> Launches:
    lines = (line.partition("\t") for line in text.splitlines())
    return [(name, float(nanoseconds)) for nanoseconds, _, name in lines]


def read_ncu(text: str) -> Launches:
    rows = csv.DictReader(io.StringIO("".join(re.findall(r'(?m)^".*\n', text))))
    return [(row["Kernel Name"], float(row["Metric Value"].replace(",", ""))) for row in rows]


def with_cupti(runner: Runner, command: list[object], file: Path) -> Launches:
    variables = {"CUDA_INJECTION64_PATH": str(TRACER), "ENCORE_KERNEL_TRACE": str(file)}
    outcome = runner.run(command, most=40, variables=variables)
    if outcome.status != 0:
        raise Failure(outcome.reason())
    return read_trace(file.read_text()) if file.exists() else []


def with_ncu(runner: Runner, command: list[object], file: Path) -> Launches:
    """Far slower, since it stops the GPU at every launch. It leaves the clocks alone."""
    flags = ["--clock-control=none", "--cache-control=none", "--metrics=gpu__time_duration.sum"]
    flags += ["--csv", "--print-units=base", f"--log-file={file}"]
    outcome = runner.run(["ncu", *flags, *command], variables={"LC_ALL": "C"})
    if outcome.status != 0:
        raise Failure(outcome.reason())
    return read_ncu(file.read_text())


def totals(launches: Iterable[tuple[str, float]]) -> tuple[Counter[str], Counter[str]]:
    counts: Counter[str] = Counter()
    nanoseconds: Counter[str] = Counter()
    for name, taken in launches:
        counts[name] += 1
        nanoseconds[name] += round(taken)
    return counts, nanoseconds


def per_step(short: Launches, long: Launches, steps: int) -> tuple[str, str]:
    """A summary and a table of what `steps` more steps added, so start-up is left out."""
    (counts, times), (early_counts, early_times) = totals(long), totals(short)
    counts -= early_counts
    times = Counter({name: max(times[name] - early_times[name], 0) for name in counts})
    whole = max(times.total(), 1)
    rows = [
        (
            f"`{short_name(x)[:110]}`",
            f"{counts[x] / steps:g}",
            f"{t / steps / 1e6:.3f}",
            f"{t / whole:.1%}",
        )
        for x, t in times.most_common()
    ]
    summary = f"{counts.total() / steps:.0f} launches and {whole / steps / 1e6:.1f} ms a step"
    return summary, table(["kernel", "launches", "ms", "share"], rows)


def profile(runner: Runner, workloads: Workloads) -> None:
    tools: list[tuple[Callable[[Runner, list[object], Path], Launches], int]] = []
    tools += [(with_cupti, 5)] * TRACER.exists()
    tools += [(with_ncu, 1)] * bool(shutil.which("ncu"))
    for name, workload in workloads.items():
        reason = "neither CUPTI nor ncu is here"
        for tool, steps in tools:
            try:
                with tempfile.TemporaryDirectory() as folder:
                    short, long = (
                        tool(
                            runner,
                            [ENCORE, *study_command(runner, workload, n)],
                            Path(folder, str(n)),
                        )
                        for n in (1, 1 + steps)
                    )
            except Failure as failure:
                reason = str(failure)
                continue
            if long:
                summary, kernels = per_step(short, long, steps)
                runner.append("profile.md", f"## {name}\n\n{summary}\n\n{kernels}\n")
                runner.report(f"- {name}: {summary}")
                break
            reason = "no kernel was seen on a GPU"
            if runner.rehearsing:
                runner.report(f"- {name}: it ran, and as it must be on the CPU, {reason}")
                break
        else:
            runner.fail(f"{name}, profile", reason)


def time_kernels(runner: Runner) -> None:
    outcome = runner.run([ROOT / "bin/encore-kernel-times", runner.device])
    if outcome.output:
        runner.replace("kernels.md", outcome.output)
    if outcome.status != 0:
        raise Failure(outcome.reason())
    runner.report(f"- {outcome.output.splitlines()[0]} kernels.md has the table.")
