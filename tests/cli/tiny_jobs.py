"""Tiny models, each with a table to train it on. The tests and their generator both use these."""

import csv
import json
import math
import shutil
import struct
import wave
from collections.abc import Iterable, Sequence
from pathlib import Path

REFERENCE = Path(__file__).resolve().parent.parent / "reference"
TRANSCRIPTS = ["a bad cab", "face", "he had a egg", "bee", "add chef"]
TEXTS = ["The quick brown fox.", "A lazy dog", "Where did they go?", "It's cheap", "in Paris"]
LABELS = ["yes", "no", "so-so", "no", "yes"]
SCORES = [0.5, 2, -1.25, 3.5, 0]
TARGETS = ["a fox", "the dog", "they go over there", "cheap", "Paris"]


def write_clip(path: Path, samples: int) -> Path:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        values = (int(9000 * math.sin(i * i / samples)) for i in range(samples))
        file.writeframes(struct.pack(f"<{samples}h", *values))
    return path


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def copy_model(folder: Path, *sources: str, **settings: object) -> Path:
    for source in sources:
        unwanted = shutil.ignore_patterns("expected*", "inputs*", "case.json")
        shutil.copytree(REFERENCE / source, folder, dirs_exist_ok=True, ignore=unwanted)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    return folder


def clips(folder: Path, transcripts: Sequence[str] = TRANSCRIPTS, scale: int = 1) -> Path:
    rows = [
        (write_clip(folder / f"{i}.wav", scale * (900 + 130 * i)).name, text)
        for i, text in enumerate(transcripts)
    ]
    return write_table(folder / "clips.csv", ["path", "text"], rows)


def speech(folder: Path, case: str = "wav2vec2_large_ctc") -> tuple[Path, Path]:
    model = copy_model(folder / "speech", f"cases/{case}")
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABCDEFGH"]
    (model / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    return model, clips(folder)


def classes(folder: Path, labels: Sequence[object] = LABELS) -> tuple[Path, Path]:
    sources = ["text/tokenizers/v3", "text/models/classifier"]
    model = copy_model(
        folder / "classes", *sources, hidden_dropout_prob=0, attention_probs_dropout_prob=0
    )
    rows = zip(TEXTS, labels, strict=True)
    return model, write_table(folder / "labels.csv", ["text", "label"], rows)


def rewriting(folder: Path) -> tuple[Path, Path]:
    model = copy_model(folder / "writer", "text/tokenizers/t5", "training/writer")
    rows = zip(TEXTS, TARGETS, strict=True)
    return model, write_table(folder / "pairs.csv", ["text", "target"], rows)


JOBS = ["speech", "classes", "rewriting"]


def lay_out(job: str, folder: Path) -> tuple[Path, Path]:
    if job == "speech":
        return speech(folder)
    return classes(folder) if job == "classes" else rewriting(folder)
