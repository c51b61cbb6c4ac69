"""A training step of each workload in bf16: encore's, and PyTorch's on the same lengths."""

import contextlib
import json
import select
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from runner import Failure, Json, Runner, limited, shortened, table
from workload import Workload

# How many times as fast as each baseline encore aims to be, on an H100.
AIMS = {"eager": 2.0, "compiled": 1.3}
# Compiling takes a minute or two of the CPU, so several run at once. The GPU's memory limits them.
COMPILED_AT_ONCE = 4
WORKER = Path(__file__).with_name("torch_worker.py")
Workloads = Mapping[str, Workload]


def step_counts(runner: Runner) -> tuple[int, int]:
    """Those that fill the caches and are not counted, and those that are."""
    return (2, 2) if runner.rehearsing else (10, 20)


def study_command(runner: Runner, workload: Workload, steps: int) -> list[str]:
    flags = ["--checkpoint=none", "--autocast=bf16", f"--device={runner.device}"]
    return ["study", *workload.study_arguments(), *flags, f"--steps={steps}"]


def cells(name: str, entry: Json) -> list[str]:
    def milliseconds(side: str) -> str:
        result = entry.get(side, {})
        return f"{result['seconds'] * 1e3:.1f}" if "seconds" in result else result.get("error", "")

    row = [name, milliseconds("encore")]
    for side, aim in AIMS.items():
        verdict = ""
        if all("seconds" in entry.get(x, {}) for x in ("encore", side)):
            speed = entry[side]["seconds"] / entry["encore"]["seconds"]
            verdict = f"{speed:.2f}×, {'met' if speed >= aim else 'short'}"
        row += [milliseconds(side), verdict]
    return row


class Timings:
    """timings.json and timings.md, which keep what earlier commands left in the same folder."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        file = runner.out / "timings.json"
        self.entries: dict[str, Json] = json.loads(file.read_text()) if file.exists() else {}

    def markdown(self) -> str:
        header = ["workload", "encore, ms"]
        for side, aim in AIMS.items():
            header += [f"{side}, ms", f"speed; the aim is {aim:g}×"]
        return table(header, (cells(name, entry) for name, entry in self.entries.items()))

    def record(self, name: str, side: str, result: Json) -> None:
        self.entries.setdefault(name, {})[side] = result
        self.runner.replace("timings.json", json.dumps(self.entries))
        self.runner.replace("timings.md", f"{self.runner.machine}\n\n{self.markdown()}")

    def record_failure(self, name: str, side: str, failure: Failure) -> None:
        self.record(name, side, {"error": "failed", "reason": str(failure)})
        self.runner.fail(f"{name}, {side}", failure)


def time_encore(runner: Runner, timings: Timings, workloads: Workloads) -> dict[str, list[Json]]:
    """Returns the batches of each workload for PyTorch, which are empty for equal rows."""
    warm, counted = step_counts(runner)
    batches: dict[str, list[Json]] = {}
    for name, workload in workloads.items():
        command = study_command(runner, workload, warm + counted)
        try:
            (line,) = runner.encore(*command, most=60)
        except Failure as failure:
            timings.record_failure(name, "encore", failure)
            if not workload.is_ragged:
                batches[name] = [{}] * (warm + counted)
            continue
        steps = batches[name] = line.get("timed_steps", [{}] * (warm + counted))
        seconds = line["step_seconds"]
        if workload.is_ragged:
            seconds = workload.typical([step["seconds"] for step in steps[warm:]])
        timings.record(name, "encore", line | {"seconds": seconds})
    return batches


class Worker:
    """A process of torch_worker.py. It starts importing PyTorch at once."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115 (`close` does)
        self.process = subprocess.Popen(
            limited(runner.seconds_left(), [sys.executable, "-B", WORKER, runner.threads]),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
        )

    def ask(self, request: Json, most: float) -> Json:
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            self.process.stdin.flush()
        seconds = max(min(most, self.runner.seconds_left()), 0)
        answered = select.select([self.process.stdout], [], [], seconds)[0]
        if answered and (line := self.process.stdout.readline()):
            return json.loads(line)
        errors = self.close()
        in_time = answered and self.runner.seconds_left() > 0
        raise Failure(last_error(errors) if in_time else "out of time")

    def close(self) -> str:
        if self.errors.closed:
            return ""
        self.process.terminate()
        self.process.wait()
        with contextlib.suppress(BrokenPipeError):
            self.process.__exit__(None, None, None)
        self.errors.seek(0)
        with self.errors:
            text = self.errors.read().decode(errors="replace")
        self.runner.append("log.txt", f"=== PyTorch\n{shortened(text)}")
        return text

    def warm_up(self, workload: Workload, batches: list[Json], compile: bool, most: float) -> None:
        settings = {"device": self.runner.device, "autocast": "bf16", "compile": compile}
        first = batches[: step_counts(self.runner)[0]]
        self.ask({"workload": asdict(workload), "settings": settings, "batches": first}, most)

    def time(self, workload: Workload, batches: list[Json]) -> Json:
        answer = self.ask({"batches": batches[step_counts(self.runner)[0] :]}, most=60)
        return answer | {"seconds": workload.typical(answer["seconds"]), "all": answer["seconds"]}


def last_error(errors: str) -> str:
    """PyTorch follows the line of an exception with advice."""
    lines = errors.strip().splitlines() or ["it ended without a word"]
    return next((x for x in reversed(lines) if "Error" in x.partition(":")[0]), lines[-1])[:200]


def beside_eager(runner: Runner, workloads: Workloads) -> None:
    timings, worker = Timings(runner), Worker(runner)
    try:
        for name, batches in time_encore(runner, timings, workloads).items():
            try:
                worker.warm_up(workloads[name], batches, compile=False, most=90)
                timings.record(name, "eager", worker.time(workloads[name], batches))
            except Failure as failure:
                timings.record_failure(name, "eager", failure)
                worker = Worker(runner)  # after a CUDA error, a process is of no more use
    finally:
        worker.close()
        runner.report("\n" + timings.markdown())


def beside_compiled(runner: Runner, workloads: Workloads) -> None:
    """A group compiles together. Then each is timed alone."""
    timings = Timings(runner)
    batches = time_encore(runner, timings, workloads)
    names = list(batches)
    for at in range(0, len(names), COMPILED_AT_ONCE):
        workers = {name: Worker(runner) for name in names[at : at + COMPILED_AT_ONCE]}
        # One that hangs must leave the others the time to be measured.
        most = min(runner.seconds_left() - 5 * len(workers), 300)
        with ThreadPoolExecutor(len(workers)) as pool:
            ready = {
                name: pool.submit(worker.warm_up, workloads[name], batches[name], True, most)
                for name, worker in workers.items()
            }
        for name, worker in workers.items():
            try:
                ready[name].result()
                timings.record(name, "compiled", worker.time(workloads[name], batches[name]))
            except Failure as failure:
                timings.record_failure(name, "compiled", failure)
            worker.close()
    runner.report("\n" + timings.markdown())
