"""Tiny models, each with a table to train it on. The tests and their generator both use these."""

import csv
import json
import math
import shutil
import struct
import wave
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

REFERENCE = Path(__file__).resolve().parent.parent / "reference"
TRANSCRIPTS = ["a bad cab", "face", "he had a egg", "bee", "add chef"]
TEXTS = ["The quick brown fox.", "A lazy dog", "Where did they go?", "It's cheap", "in Paris"]
LABELS = ["yes", "no", "so-so", "no", "yes"]
SCORES = [0.5, 2, -1.25, 3.5, 0]
TARGETS = ["a fox", "the dog", "they go over there", "cheap", "Paris"]
SETS = ['["yes", "no"]', '["no"]', "[]", '["so-so", "yes", "no"]', '["yes"]']
CLIP_LABELS = ["LABEL_3", "LABEL_0", "LABEL_4", "LABEL_0", "LABEL_1"]
SENTENCES = [
    (["Zoë", "Quick", "met", "José", "."], ["B-PER", "I-PER", "O", "B-PER", "O"]),
    (["#", "dogs", "didn't", "go", "in", "Paris"], ["O", "O", "O", "O", "O", "I-LOC"]),
    (["Where", ",", "Fox", "?"], ["O", "O", "B-PER", "O"]),
]
NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}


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
    model = copy_model(folder / "classes", *sources, **NO_DROPOUT)
    rows = zip(TEXTS, labels, strict=True)
    return model, write_table(folder / "labels.csv", ["text", "label"], rows)


def rewriting(folder: Path) -> tuple[Path, Path]:
    model = copy_model(folder / "writer", "text/tokenizers/t5", "training/writer")
    rows = zip(TEXTS, TARGETS, strict=True)
    return model, write_table(folder / "pairs.csv", ["text", "target"], rows)


def tags(folder: Path) -> tuple[Path, Path]:
    sources = ["text/tokenizers/bert", "text/models/bert-tagger"]
    rows = [json.dumps({"tokens": words, "ner_tags": tags}) + "\n" for words, tags in SENTENCES]
    (folder / "tags.jsonl").write_text("".join(rows))
    return copy_model(folder / "tags", *sources, **NO_DROPOUT), folder / "tags.jsonl"


def sets(folder: Path, labels: Sequence[str] = SETS) -> tuple[Path, Path]:
    sources = ["text/tokenizers/v3", "text/models/classifier"]
    problem = "multi_label_classification"
    model = copy_model(folder / "sets", *sources, **NO_DROPOUT, problem_type=problem)
    rows = zip(TEXTS, labels, strict=True)
    return model, write_table(folder / "sets.csv", ["text", "labels"], rows)


def clip_classes(folder: Path) -> tuple[Path, Path]:
    clips(folder)
    rows = [(f"{i}.wav", label) for i, label in enumerate(CLIP_LABELS)]
    model = copy_model(folder / "clip_classes", "cases/wav2vec2_classification")
    return model, write_table(folder / "clip_labels.csv", ["path", "label"], rows)


Jobs = dict[str, Callable[[Path], tuple[Path, Path]]]
JOBS: Jobs = {"speech": speech, "classes": classes, "rewriting": rewriting}
FURTHER_JOBS: Jobs = {"tags": tags, "sets": sets, "clip_classes": clip_classes}


def lay_out(job: str, folder: Path) -> tuple[Path, Path]:
    return (JOBS | FURTHER_JOBS)[job](folder)
