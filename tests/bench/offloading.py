#!/usr/bin/env python3
"""Fine-tune a published model under falling memory limits, with `--offload`.

Prints a table of step times, transfers and resident sizes, beside the disk's own rate. The status
is 1 if a run's losses or saved files differ from the unlimited run's, or its resident size is over
1.15 times its limit plus 100 MB.
"""

import argparse
import csv
import hashlib
import json
import mmap
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offloading_figure import draw

CLIPS = Path("/usr/share/pocketsphinx/test/data/librivox")
WORDS = ["the", "a", "house", "river", "green", "walks", "under", "old", "letter", "and", "sees"]
STEPS = 3


def write_rows(path: Path, is_speech: bool, count: int) -> None:
    """Texts are 95 and 31 words of one token each."""
    draws = random.Random(0)

    def text(words: int) -> str:
        return " ".join(draws.choices(WORDS, k=words))

    if is_speech:
        clips = sorted(CLIPS.glob("*.wav"))
        rows = [("path", "text"), *((str(clips[i % len(clips)]), text(8)) for i in range(count))]
    else:
        rows = [("text", "target"), *((text(95), text(31)) for _ in range(count))]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def disk_rates(folder: Path) -> tuple[float, float]:
    """Bytes a second, writing and then reading 2 GiB in order, past the page cache."""
    size, count = 4 << 20, 512
    buffer = mmap.mmap(-1, size)
    buffer.write(os.urandom(size))
    file = os.open(folder / "rate", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
    os.unlink(folder / "rate")
    os.posix_fallocate(file, 0, size * count)
    rates = []
    for transfer in (os.pwritev, os.preadv):
        start = time.perf_counter()
        for i in range(count):
            transfer(file, [buffer], i * size)
        rates.append(size * count / (time.perf_counter() - start))
    os.close(file)
    return rates[0], rates[1]


@dataclass
class Run:
    lines: list[dict[str, Any]]
    seconds: list[float]
    resident: int

    def typical(self, key: str) -> float:
        """The first step is left out, since it begins with nothing to write."""
        return float(statistics.mean(line.get(key, 0) for line in self.lines[1:]))


def train(command: list[str]) -> Run:
    lines, times = [], []
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    for line in process.stdout or []:
        lines.append(json.loads(line))
        times.append(time.perf_counter())
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"this failed: {' '.join(command)}")
    seconds = [after - before for before, after in zip(times, times[1:], strict=False)]
    return Run(lines, seconds, usage.ru_maxrss * 1024)


def take_digest(out: Path) -> str:
    """Of the saved tensors, which are then removed."""
    digest = hashlib.sha256()
    for path in sorted(out.glob("*.safetensors")):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    shutil.rmtree(out)
    return digest.hexdigest()


def measure_torch(model: str, table: Path) -> tuple[int, float]:
    script = Path(__file__).with_name("offloading_torch.py")
    found = json.loads(subprocess.check_output([sys.executable, script, model, table]))
    return found["held_bytes"], found["seconds"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--model", default="google/flan-t5-base")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--shares", type=float, nargs="+", default=[5, 3.5, 2.5, 1.5, 1, 0.75, 0.5])
    parser.add_argument("--folder", type=Path, default=Path("/var/tmp"), help="on the disk to use")
    parser.add_argument("--resume", action="store_true", help="resume each run for its last step")
    parser.add_argument("--figure", type=Path, help="also measure PyTorch, and draw this SVG file")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        work = Path(name)
        table, out = work / "rows.csv", work / "out"
        write_rows(table, "t5" not in args.model, args.batch)
        command = [args.program, "train", args.model, "--data", str(table), "--out", str(out)]
        command += ["--batch", str(args.batch), "--device", "cpu", "--json", "--resume", "--steps"]
        plain = train([*command, str(STEPS + args.resume)])
        weights = (out / "model.safetensors").stat().st_size
        expected = take_digest(out), [line["loss"] for line in plain.lines]
        compute = statistics.mean(plain.seconds)
        print(f"weights {weights / 1e6:.0f} MB; with no limit, {compute:.1f} s a step, a peak of")
        print(f"{plain.typical('peak_bytes') / 1e6:.0f} MB, {plain.resident / 1e6:.0f} MB resident")
        print("| limit | MB | resident MB | seconds | waiting | written GB | read GB |", end="")
        print(" disk MB/s | disk seconds | to the larger | same bits |")

        points, is_sound = [], True
        for share in args.shares:
            limit = int(share * weights)
            flags = ["--memory-limit", str(limit), "--offload", str(work)]
            os.sync()
            writing, reading = disk_rates(work)
            runs = [train([*command, str(STEPS + i), *flags]) for i in range(1 + args.resume)]
            found = take_digest(out), [line["loss"] for run in runs for line in run.lines]
            resident = max(run.resident for run in runs)
            is_sound &= found == expected and resident <= 1.15 * limit + 100e6

            seconds = statistics.mean(runs[0].seconds)
            written, read = runs[0].typical("offloaded_bytes"), runs[0].typical("fetched_bytes")
            disk = written / writing + read / reading
            points.append((share, seconds))
            print(
                f"| {share:g}× | {limit / 1e6:.0f} | {resident / 1e6:.0f} | {seconds:.1f} "
                f"| {runs[0].typical('offload_wait_seconds') / seconds:.0%} | {written / 1e9:.1f} "
                f"| {read / 1e9:.1f} | {writing / 1e6:.0f}, {reading / 1e6:.0f} | {disk:.1f} "
                f"| {seconds / max(compute, disk):.2f} | {'yes' if found == expected else 'NO'} |",
                flush=True,
            )

        if args.figure:
            held, seconds = measure_torch(args.model, table)
            print(f"PyTorch holds {held / 1e6:.0f} MB, and takes {seconds:.1f} s a step")
            args.figure.write_text(draw(points, (held / weights, seconds), weights), "utf-8")
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
