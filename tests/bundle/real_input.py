"""Transcribes, generates and fine-tunes on real input, and compares with the CPU."""

import csv
import json
import math
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

import rounded_weights
from runner import ROOT, Failure, Runner

REFERENCE = ROOT / "tests/reference"
TRANSCRIPTS: dict[str, str] = json.loads((REFERENCE / "transcripts.json").read_text())["texts"]
SENTENCES = [text.capitalize() + "." for text in TRANSCRIPTS.values()]
WORDS = [sentence.split() for sentence in SENTENCES]
PROMPTS = [f"translate English to German: {sentence}" for sentence in SENTENCES]
# The share of the CPU's characters that a trained model must keep in bf16, where a near tie may
# change a word, and in generation the words after it.
LEAST_AGREEMENT = 0.8


@dataclass(frozen=True)
class Model:
    name: str
    path: Path
    is_trained: bool = True

    @property
    def writes_text(self) -> bool:
        config = self.path / "config.json"
        return config.exists() and json.loads(config.read_text()).get("model_type") == "t5"


def models(given: Sequence[Path]) -> list[Model]:
    """Those given, or else the best that the bundle has."""
    if given:
        return [Model(str(path), path) for path in given]
    found = [Model("a tiny random Conformer", REFERENCE / "nemo/parakeet", is_trained=False)]
    if (folder := ROOT / "models/t5-small").exists():
        rounded_weights.expand(folder)
        found.insert(0, Model("t5-small, rounded", folder))
    return found


def write_table(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def texts(runner: Runner, model: Model, device: str, autocast: str) -> list[str]:
    """In one batch, whose rows all differ in length."""
    if model.writes_text:
        command = ["generate", model.path, *PROMPTS, "--max-new-tokens=48"]
    else:
        command = ["transcribe", model.path, *(ROOT / "clips" / name for name in TRANSCRIPTS)]
    flags = [f"--batch={len(TRANSCRIPTS)}", f"--device={device}", f"--autocast={autocast}"]
    return [line["text"] for line in runner.encore(*command, *flags, f"--threads={runner.threads}")]


def agreement(expected: Sequence[str], actual: Sequence[str]) -> float:
    return SequenceMatcher(None, "\n".join(expected), "\n".join(actual), autojunk=False).ratio()


def compare(runner: Runner, model: Model) -> None:
    with ThreadPoolExecutor() as pool:
        on_cpu = pool.submit(texts, runner, model, "cpu", "off")
        on_device = {
            x: pool.submit(texts, runner, model, runner.device, x) for x in ("off", "bf16")
        }
        expected = on_cpu.result()
        if not any(expected):
            raise Failure("the CPU gives no text, so there is nothing to compare")
        for autocast, future in on_device.items():
            what = f"{model.name}, in {'f32' if autocast == 'off' else autocast}"
            try:
                actual = future.result()
            except Failure as failure:
                runner.fail(what, failure)
                continue
            share = agreement(expected, actual)
            # Random weights tie so often that rounding decides much of their text.
            least = 1 if autocast == "off" else LEAST_AGREEMENT * model.is_trained
            line = f"agrees with the CPU's f32 text in {share:.1%} of the characters"
            if share >= least:
                runner.report(f"- {what}: {line}")
            else:
                runner.fail(what, line)
            if model.is_trained or share < least:
                for wanted, text in zip(expected, actual, strict=True):
                    runner.report(f"  - {text}" + (f" (CPU: {wanted})" if text != wanted else ""))


def compare_all(runner: Runner, given: Sequence[Path]) -> None:
    for model in models(given):
        try:
            compare(runner, model)
        except Failure as failure:
            runner.fail(model.name, failure)


def usual_data(model: Model, folder: Path) -> Path:
    """The clips with their transcripts, or for a T5 those sentences to complete."""
    if model.writes_text:
        halves = [(words[: len(words) // 2], words[len(words) // 2 :]) for words in WORDS]
        rows = [(f"continue: {' '.join(start)}", " ".join(end)) for start, end in halves]
        return write_table(folder / "data.csv", ["text", "target"], rows)
    clips = [(ROOT / "clips" / name, text) for name, text in TRANSCRIPTS.items()]
    return write_table(folder / "data.csv", ["path", "text"], clips)


@dataclass(frozen=True)
class Tuning:
    data: Path | None
    steps: int
    flags: Sequence[str]


def tune(runner: Runner, model: Model, tuning: Tuning, work: Path) -> None:
    """Dropout's masks are the same on every device, so the first step's loss must be too."""
    table = tuning.data or usual_data(model, work)
    command = ["train", model.path, "--data", table, "--eval", table, *tuning.flags]
    if not model.is_trained:
        command += ["--new-head"]

    def first_step(device: str, out: str) -> dict[str, float]:
        flags = ["--steps=1", f"--device={device}", "--out", work / out]
        return runner.encore(*command, *flags)[0]

    expected, actual = first_step("cpu", "expected"), first_step(runner.device, "actual")
    for key in ("loss", "grad_norm"):
        line = f"the first step's {key} in f32 is {actual[key]}, and the CPU's {expected[key]}"
        if actual[key] is not None and math.isclose(actual[key], expected[key], rel_tol=1e-3):
            runner.report(f"- {model.name}: {line}")
        else:
            runner.fail(model.name, line)

    flags = [f"--device={runner.device}", "--autocast=bf16", "--out", work / "tuned"]
    last = runner.encore(*command, *flags, f"--steps={tuning.steps}")[-1]
    line = f"{tuning.steps} steps in bf16 take the evaluation's loss from {actual['eval_loss']}"
    line += f" to {last['eval_loss']}" + "".join(
        f", and its {key} from {actual[key]:.3f} to {last[key]:.3f}"
        for key in ("wer", "accuracy")
        if key in last
    )
    if last["eval_loss"] is not None and last["eval_loss"] < actual["eval_loss"]:
        runner.report(f"- {model.name}: {line}")
    else:
        runner.fail(model.name, line)


def tune_all(runner: Runner, given: Sequence[Path], tuning: Tuning) -> None:
    for model in models(given):
        with tempfile.TemporaryDirectory() as work:
            try:
                tune(runner, model, tuning, Path(work))
            except Failure as failure:
                runner.fail(model.name, failure)
