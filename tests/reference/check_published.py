#!/usr/bin/env python3
"""Compare `encore predict` and `encore embed` with transformers on published text models.

It downloads about 3 GB, and prints each model's largest difference. With --write, it records the
small models' results in predictions.json instead, for tests/cli/published_test.py.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from make_text import answer
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

Row = dict[str, str]
Results = tuple[list[Row], list[dict[str, Any]]]

TEXTS = [
    "Angela Merkel met Zoë and José at a naïve café in São Paulo, on 12 March 2021!",
    "東京タワー is in 東京, and 서울 is not; cafe\u0301 or İstanbul's ΟΔΟΣ? 😀",
    "Control\x00 char\x1bacters\u200b in\xadside\tNew\u00a0York\r\nand   Ｌｏｎｄｏｎ\ufffd.",
    f"Pneumonoultramicroscopicsilicovolcanoconiosis {'x' * 120} struck Llanfairpwllgwyngyll.",
]
LONG = " ".join(TEXTS * 12)
SMALL = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "cross-encoder/nli-deberta-v3-xsmall",
]


def pipeline(task: str, name: str, **options: Any) -> Any:
    run = transformers.pipeline(task, name, device="cpu", dtype=torch.float32, **options)
    # The normalizer that the model was trained with, which transformers replaces by its own.
    if run.model.config.model_type == "deberta-v2":
        file = transformers.utils.cached_file(name, "tokenizer.json")
        run.tokenizer.backend_tokenizer.normalizer = Tokenizer.from_file(file).normalizer
    return run


def classify(name: str) -> Results:
    run = pipeline("text-classification", name, top_k=None)
    rows = [{"text": "Who was at the café?", "text_pair": text} for text in [*TEXTS, LONG]]
    results = []
    for row in rows:
        inputs = run.tokenizer(*row.values(), truncation=True, return_tensors="pt")
        scores = {item["label"]: item["score"] for item in run([row], truncation=True)[0]}
        results.append({"scores": scores, "logits": run.model(**inputs).logits[0].tolist()})
    return rows, results


def fill(name: str) -> Results:
    run = pipeline("fill-mask", name)
    rows = [{"text": f"{text} It was {run.tokenizer.mask_token}."} for text in TEXTS]
    return rows, [{"candidates": run(row["text"])} for row in rows]


def tag(name: str) -> Results:
    run = pipeline("ner", name, aggregation_strategy="simple", stride=128)
    rows = [{"text": text} for text in [*TEXTS, LONG]]
    found = [[item | {"score": float(item["score"])} for item in run(row["text"])] for row in rows]
    return rows, [{"entities": entities} for entities in found]


def ask(name: str) -> Results:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, model_max_length=384)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(name)
    rows = [{"text": "Where was it?", "text_pair": text} for text in [*TEXTS, " ".join(TEXTS)]]
    return rows, [answer(model, tokenizer, *row.values()) for row in rows]


def embed(name: str) -> Results:
    texts = [*TEXTS, LONG]
    vectors = SentenceTransformer(name, device="cpu").encode(texts)
    return [{"text": text} for text in texts], [{"embedding": x.tolist()} for x in vectors]


MODELS: dict[str, Callable[[str], Results]] = {
    "google-bert/bert-base-uncased": fill,
    "FacebookAI/roberta-base": fill,
    "FacebookAI/xlm-roberta-base": fill,
    "distilbert/distilbert-base-uncased": fill,
    "dslim/bert-base-NER": tag,
    "distilbert/distilbert-base-cased-distilled-squad": ask,
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": classify,
    "cross-encoder/ms-marco-MiniLM-L6-v2": classify,
    "cross-encoder/nli-deberta-v3-xsmall": classify,
    "sentence-transformers/all-MiniLM-L6-v2": embed,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": embed,
    "intfloat/e5-small-v2": embed,
}


def difference(actual: Any, expected: Any) -> float:
    """The largest between two numbers in the same place. Infinite if anything else differs."""
    if isinstance(expected, dict):
        return max(difference(actual[key], value) for key, value in expected.items())
    if isinstance(expected, list) and len(actual) == len(expected):
        return max(map(difference, actual, expected), default=0)
    if isinstance(expected, float):
        return float(abs(actual - expected))
    if actual != expected:
        print(f"  {actual!r} is not {expected!r}")
    return 0 if actual == expected else float("inf")


def run_encore(program: str, command: str, name: str, rows: list[Row]) -> list[Any]:
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as table:
        print(*map(json.dumps, rows), sep="\n", file=table, flush=True)
        arguments = [program, command, name, "--data", table.name, "--batch", "3", "--json"]
        output = subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--program", default="build/encore")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    cases, worst = [], 0.0
    for name in SMALL if arguments.write else arguments.models:
        rows, expected = MODELS[name](name)
        command = "embed" if MODELS[name] is embed else "predict"
        cases.append({"model": name, "command": command, "rows": rows, "expected": expected})
        if not arguments.write:
            error = difference(run_encore(arguments.program, command, name, rows), expected)
            worst = max(worst, error)
            print(f"{name:64} {error:.1e}", flush=True)
    if arguments.write:
        rounded = json.loads(json.dumps(cases), parse_float=lambda text: round(float(text), 6))
        text = json.dumps(rounded, separators=(",", ":"))
        (Path(__file__).parent / "predictions.json").write_text(text + "\n")
    sys.exit(worst > 1e-4)


if __name__ == "__main__":
    main()
