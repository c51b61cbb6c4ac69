"""Runs programs against a deadline, and writes each result as it arrives."""

import json
import os
import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# In an unpacked bundle.
ROOT = Path(__file__).resolve().parents[2]
ENCORE = ROOT / "bin/encore"
Json = dict[str, Any]


class Failure(Exception):
    """It costs one result. The rest of the command goes on."""


@dataclass(frozen=True)
class Outcome:
    status: int | None  # None if the time ran out
    output: str
    errors: str

    def reason(self) -> str:
        if self.status is None:
            return "out of time"
        last = (self.errors.strip() or self.output.strip()).rpartition("\n")[2]
        return f"status {self.status}: {last[:200]}"


def limited(seconds: float, command: Iterable[object]) -> list[str]:
    """`timeout` also ends the command's children, and does so even if this process has died."""
    return ["timeout", "--kill-after=2", f"{max(seconds, 0.1):.1f}", *map(str, command)]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(map(table_row, [header, ["---"] * len(header), *rows]))


def table_row(cells: Sequence[object]) -> str:
    return "| " + " | ".join(" ".join(str(x).replace("|", "\\|").split()) for x in cells) + " |"


@dataclass
class Runner:
    out: Path
    deadline: float  # of the stage that is running, as `time.time()` counts
    # With the CPU in the GPU's place, at tiny sizes.
    rehearsing: bool = False
    machine: str = ""
    failures: list[str] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def device(self) -> str:
        return "cpu" if self.rehearsing else "cuda"

    @property
    def cores(self) -> int:
        return len(os.sched_getaffinity(0))

    @property
    def threads(self) -> int:
        """For the CPU's work in one of several processes."""
        return 1 if self.rehearsing else min(self.cores, 8)

    def seconds_left(self) -> float:
        return self.deadline - time.time()

    def append(self, name: str, text: str) -> None:
        with self.lock, (self.out / name).open("a", encoding="utf-8") as file:
            print(text, file=file)

    def replace(self, name: str, text: str) -> None:
        """A kill at any moment leaves the old text or the new."""
        with self.lock:
            (self.out / "next").write_text(text + "\n", encoding="utf-8")
            (self.out / "next").replace(self.out / name)

    def report(self, text: str) -> None:
        print(text, flush=True)
        self.append("report.md", text)

    def fail(self, what: str, why: object) -> None:
        self.failures.append(what)
        self.report(f"- **FAILED** {what}: {why}")

    def run(
        self, command: Sequence[object], most: float = 1e9, variables: Mapping[str, str] = {}
    ) -> Outcome:
        """For at most `most` seconds, and not beyond the deadline."""
        seconds, start = min(most, self.seconds_left()), time.time()
        if seconds <= 0:
            return Outcome(None, "", "")
        # Files, since a pipe would stay open in a child that outlived the command.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            status = subprocess.call(
                limited(seconds, command),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env={**os.environ, **variables},
            )
            output.seek(0)
            errors.seek(0)
            texts = [file.read().decode(errors="replace") for file in (output, errors)]
        taken = time.time() - start
        outcome = Outcome(None if status != 0 and taken >= seconds else status, *texts)
        ending = "out of time" if outcome.status is None else f"status {status}"
        head = f"=== {shlex.join(map(str, command))}: {ending} after {taken:.1f} s"
        self.append("log.txt", "\n".join([head, *(shortened(text) for text in texts if text)]))
        return outcome

    def encore(self, *arguments: object, most: float = 1e9) -> list[Json]:
        outcome = self.run([ENCORE, *arguments, "--json"], most)
        if outcome.status != 0:
            raise Failure(outcome.reason())
        return [json.loads(line) for line in outcome.output.splitlines()]


def shortened(text: str, most: int = 20_000) -> str:
    """A broken kernel can fail a million checks, and the log must stay small enough to fetch."""
    return text if len(text) <= most else f"{text[: most // 2]}\n[...]\n{text[-most // 2 :]}"
