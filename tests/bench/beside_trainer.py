#!/usr/bin/env python3
"""Fine-tune a classifier with `encore train` and with transformers' Trainer, on the same settings.

Each runs as a whole process, from loading to evaluating and saving, with the model in the cache.
The tables are tab-separated, with the columns `text` and `label`.
"""

import argparse
import csv
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def run_trainer(arguments: argparse.Namespace) -> None:
    import transformers  # here, so that the parent process stays small

    transformers.set_seed(arguments.seed)
    tables = [read_rows(arguments.data), read_rows(arguments.eval)]
    names = sorted({row["label"] for row in tables[0]})
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    train, held_out = (
        [
            dict(tokenizer(row["text"], truncation=True), label=names.index(row["label"]))
            for row in table
        ]
        for table in tables
    )
    settings = transformers.TrainingArguments(
        arguments.out,
        num_train_epochs=arguments.epochs,
        per_device_train_batch_size=arguments.batch,
        per_device_eval_batch_size=arguments.batch,
        learning_rate=arguments.lr,
        weight_decay=0.01,
        train_sampling_strategy="group_by_length" if arguments.group_by_length else "random",
        seed=arguments.seed,
        use_cpu=True,
        disable_tqdm=True,
        report_to="none",
    )
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        arguments.model, num_labels=len(names)
    )
    trainer = transformers.Trainer(model, settings, train_dataset=train, processing_class=tokenizer)
    trainer.train()
    result = trainer.predict(held_out)
    print(
        json.dumps({"accuracy": float((result.predictions.argmax(1) == result.label_ids).mean())})
    )


def measure(name: str, command: list[Any]) -> None:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen([*map(str, command), f"--out={folder}/out"], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status != 0:
            sys.exit(f"{name} failed")
        output.seek(0)
        accuracy = json.loads(output.read().splitlines()[-1])["accuracy"]
    times = f"{seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU)"
    print(
        f"{name:8} accuracy {accuracy:.1%}  {times}  {usage.ru_maxrss * 1024e-6:.0f} MB", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("eval", type=Path)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--program", default="build/encore")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--group-by-length", action="store_true", help="Trainer batches by length, as encore does"
    )
    parser.add_argument("--out", help="run only the Trainer, into this folder")
    arguments = parser.parse_args()
    if arguments.out:
        return run_trainer(arguments)
    steps = arguments.epochs * math.ceil(len(read_rows(arguments.data)) / arguments.batch)
    flags = [f"--{name}={getattr(arguments, name)}" for name in ["epochs", "batch", "lr", "seed"]]
    flags += [
        "--data",
        arguments.data,
        "--eval",
        arguments.eval,
        f"--decay-until={steps}",
        "--json",
    ]
    measure("encore", [arguments.program, "train", arguments.model, *flags, "--device=cpu"])
    measure("Trainer", [sys.executable, *sys.argv])


if __name__ == "__main__":
    main()
