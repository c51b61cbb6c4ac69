"""The workloads, and how `encore study` runs them. It does not need PyTorch."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent
# One step's `lengths` and `target_lengths`, as `encore study --min-length --json` prints them.
Rows = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    model: str
    batch: int
    length: int
    unit: str
    frozen: list[str]
    target_length: int = 0  # 0: one class label per sequence
    min_length: int = 0  # 0: equal rows

    @property
    def folder(self) -> Path:
        return ROOT / "workloads" / self.model

    @property
    def is_ragged(self) -> bool:
        return self.min_length > 0

    def study_arguments(self) -> list[str]:
        flags = [str(self.folder), f"--batch={self.batch}", f"--length={self.length}"]
        flags += [f"--min-length={self.min_length}"] * self.is_ragged
        flags += [f"--target-length={self.target_length}"] * (self.target_length > 0)
        return flags + [f"--freeze={name}" for name in ["none", *self.frozen]]

    def typical(self, seconds: Sequence[float]) -> float:
        """A median would hide the ragged steps that stall on a new shape."""
        return statistics.mean(seconds) if self.is_ragged else statistics.median(seconds)


def load_workloads(file: Path = ROOT / "workloads.json") -> dict[str, Workload]:
    return {name: Workload(**fields) for name, fields in json.loads(file.read_text()).items()}
